"""Find and read the files that a graph refers to.

The compiler tests paths with `os.path.lexists`, because `Path.exists` raises for a long name or a forbidden folder.
"""

from pathlib import Path

from piewfd.languages.graph.compiler.diagnostics import CompileError, Location
from piewfd.system.files import NotText, normalize_text, read_utf8


def read_text(path: Path, rule: str = "file_unreadable", named_at: Location | None = None) -> str:
    """Read a UTF-8 file, with Unix line endings. A `CompileError` points to `named_at`, or else into the file."""
    try:
        text = read_utf8(path)
    except OSError as error:
        cause, fix, line = str(error.strerror), "Correct the path.", None
    except NotText as error:
        cause, fix, line = str(error), error.fix, error.line
    else:
        if "\0" not in text:
            return normalize_text(text)
        cause, fix, line = "it holds NUL bytes", "Save it as UTF-8 text.", text.count("\n", 0, text.find("\0")) + 1
    raise CompileError(rule, named_at or Location(str(path), line), f"Cannot read {path}: {cause}.", fix)


def resolve_path(reference: str, folder: Path, home: str | None) -> Path:
    """Resolve a path relative to `folder`, expanding a leading `~`."""
    if home and (reference == "~" or reference.startswith("~/")):
        return Path(home, reference[2:])
    return folder / reference

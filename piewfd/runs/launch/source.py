"""The script that a request names or holds."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import anyio

from piewf_protocol.errors import Code, WorkflowError

SCRIPT_LIMIT = 4 * 1024 * 1024


@dataclass(frozen=True)
class Source:
    text: str
    path: str | None

    @property
    def lives_with_claude(self) -> bool:
        """Claude Code also keeps whole checkouts there, in `worktrees`."""
        return bool(re.search(r"/\.claude/(?!worktrees/)", os.path.normpath(self.path or "")))


async def read_source(script: str | None, script_path: str | None, cwd: str) -> Source:
    if script is not None and script_path is not None:
        raise WorkflowError(Code.INVALID_METADATA, "Give `script` or `scriptPath`, not both.")
    if script_path is not None:
        path = Path(cwd, script_path)
        source = Source(await anyio.to_thread.run_sync(_read, path), str(path))
    elif script is not None:
        source = Source(script, None)
    else:
        raise WorkflowError(Code.INVALID_SYNTAX, "There is no script. Give `script` or `scriptPath`.")
    if len(source.text) > SCRIPT_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The script is over 4 MB. Pass its data as arguments.")
    return source


def _read(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device could keep us waiting for ever
            raise ValueError("it is not a regular file")
        with path.open(encoding="utf-8", newline="") as file:
            return file.read(SCRIPT_LIMIT + 1)
    except UnicodeDecodeError:
        cause = "it is not UTF-8. Save it as UTF-8"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError as error:
        cause = str(error)
    raise WorkflowError(Code.INVALID_SYNTAX, f"Cannot read the script {path}: {cause}.")

"""`piewfctl diff`: prints a run's changes. A pipe gets the exact bytes, and a terminal only what is safe to show."""

import base64
import os
import re
import sys
from argparse import Namespace

from piewf_protocol.formats import count
from piewf_protocol.methods import GetDiff
from piewf_protocol.results import WorktreeDiff
from piewfctl.client import Client
from piewfctl.text import print_table, printable, tell

_BINARY = re.compile(r"^GIT binary patch\n(?:(?!diff --git ).*\n)*", re.MULTILINE)
_STYLES = {"diff ": 1, "--- ": 1, "+++ ": 1, "# ": 1, "@@": 36, "+": 32, "-": 31}


def diff(options: Namespace) -> None:
    with Client() as client:
        found = client.call(GetDiff(run_id=options.run, node=options.node, stat=options.stat, context=client.context()))
    for note in found.notes:
        tell(note)
    if not found.worktrees:
        tell("No changes.")
    for worktree in found.worktrees:
        heading = f"# {printable(worktree.name)}: {worktree.branch}\n" if len(found.worktrees) > 1 else ""
        if options.stat:
            print(heading, end="")
            _print_counts(worktree)
        else:
            patch = heading.encode() + base64.b64decode(worktree.patch_base64 or "")
            sys.stdout.buffer.write(_for_terminal(patch) if sys.stdout.isatty() else patch)


def _print_counts(worktree: WorktreeDiff) -> None:
    files = worktree.files
    print_table([(each.path, "binary" if each.binary else f"+{each.added} -{each.removed}") for each in files])
    added, removed = sum(each.added for each in files), sum(each.removed for each in files)
    print(f"{count(len(files), 'file')} changed, +{added} -{removed}")


def _for_terminal(patch: bytes) -> bytes:
    text = _BINARY.sub("The file is binary.\n", patch.decode(errors="replace"))
    lines = (printable(line, keep="\t") for line in text.split("\n"))
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return "\n".join(lines if is_plain else map(_coloured, lines)).encode()


def _coloured(line: str) -> str:
    style = next((style for start, style in _STYLES.items() if line.startswith(start)), None)
    return f"\x1b[{style}m{line}\x1b[m" if style else line

"""Reads the text of a workflow that a request names or holds."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import TEXT_LIMIT, NotText, TooLarge, read_utf8

_TOO_LARGE = "The script is over 4 MB. Pass its data as arguments."


@dataclass(frozen=True)
class Source:
    text: str
    path: str | None

    @property
    def lives_with_claude(self) -> bool:
        """Whether it lies under a `.claude` folder, but not in `.claude/worktrees`, which holds whole checkouts."""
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
    if len(source.text) > TEXT_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, _TOO_LARGE)
    return source


def _read(path: Path) -> str:
    try:
        return read_utf8(path)
    except TooLarge:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, _TOO_LARGE) from None
    except NotText as error:
        cause = f"{error}. {error.fix}"
    except OSError as error:
        cause = f"{error.strerror}."
    raise WorkflowError(Code.INVALID_SYNTAX, f"Cannot read the script {path}: {cause}")

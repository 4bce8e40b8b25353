"""Finds and runs programs, and writes files, for the commands that install or check things."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment


def which(command: str, env: Environment) -> str | None:
    return shutil.which(command, path=env.get("PATH", os.defpath))


def run_program(
    command: Sequence[str | Path], env: Environment, *, merge_stderr: bool = False, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program with no input, and capture its output as text. The caller checks its exit status."""
    stdin, stdout, stderr = subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT if merge_stderr else subprocess.PIPE
    return subprocess.run(
        command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, errors="replace", timeout=timeout
    )


def write_atomically(path: Path, content: bytes, *, executable: bool = False) -> None:
    """Create or replace a file in one step. A symbolic link is itself replaced, and its target is left alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_bytes(content)
    if executable:
        temporary.chmod(0o755)
    temporary.replace(path)


def require_absent(path: Path, *, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise WorkflowError(Code.INVALID_REQUEST, f"{path} already exists. Add --force to replace it.")

"""Runs git for the daemon's own purposes: no hooks, no signing, no prompts, and no background upkeep."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import DEVNULL

import anyio

from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Checkout
from piewfd.system.bubblewrap import Walls
from piewfd.system.processes import Output, capture

_CONFIG = ("core.hooksPath=/dev/null", "commit.gpgSign=false", "gc.auto=0", "maintenance.auto=false")
# A launcher inside a git hook has these set, and they would aim a worktree's commands at its own checkout.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "error: unable to write file")


def without_redirects(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


@dataclass(frozen=True)
class Git:
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    index: str | None = None
    """A stand-in for the checkout's own index."""
    name: str = "piewf"
    email: str = "piewf@localhost"
    limit: int = VALUE_LIMIT
    """Of what one command may print."""
    walls: Walls | None = None

    def within(self, walls: Walls | None) -> "Git":
        return replace(self, walls=walls)

    def signed(self, name: str | None, email: str | None) -> "Git":
        return replace(self, name=name or self.name, email=email or self.email)

    def in_worktree(self, root: str) -> "Git":
        """If an agent has removed its `.git`, git must fail, and not find some repository around the store."""
        return replace(self, cwd=root, env={**self.env, "GIT_CEILING_DIRECTORIES": str(Path(root).parent)})

    async def __call__(self, *arguments: str) -> str:
        """What the command printed, less its last newline."""
        return (await self.bytes(*arguments)).decode(errors="replace").removesuffix("\n")

    async def fed(self, content: builtins.bytes, *arguments: str) -> str:
        """For a command that reads its input."""
        async with anyio.TemporaryFile() as file:
            await file.write(content)
            await file.seek(0)
            return (await self.bytes(*arguments, stdin=file.wrapped.fileno())).decode().strip()

    async def bytes(self, *arguments: str, stdin: int = DEVNULL, also: int = 0) -> bytearray:
        """`also` is an exit code that is no failure."""
        code, output = await self._run(arguments, stdin)
        if code not in (0, also):
            said = "too much output" if output.overflowed else output.stderr.decode(errors="replace").strip()
            if any(words in said for words in _FULL_DISK):
                raise WorkflowError(Code.STORAGE_FAILED, f"git has no space left in {self.cwd}")
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"`git {arguments[0]}` failed in {self.cwd}. Mend that, and retry the run.\n{said}",
            )
        return output.stdout

    async def maybe(self, *arguments: str) -> str | None:
        """For a question that git may answer with "no"."""
        try:
            return await self(*arguments)
        except WorkflowError:
            return None

    async def checkout(self) -> Checkout | None:
        """None outside a repository, or before its first commit."""
        answer = await self.maybe("rev-parse", "--show-toplevel", "HEAD", "--abbrev-ref", "HEAD")
        if answer is None:
            return None
        root, commit, branch = answer.rsplit("\n", 2)
        return Checkout(root, commit, None if branch == "HEAD" else branch)

    async def _run(self, arguments: tuple[str, ...], stdin: int) -> tuple[int | None, Output]:
        env = without_redirects(self.env)
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": self.name, f"GIT_{role}_EMAIL": self.email}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if self.index:
            env["GIT_INDEX_FILE"] = self.index
        command = ["git", *(word for setting in _CONFIG for word in ("-c", setting)), *arguments]
        if self.walls:
            walls = self.walls.granting("write", Path(self.index).parent) if self.index else self.walls
            command, env = walls.around(command, self.cwd, env)
        output = Output()
        try:
            return await capture(command, output, cwd=self.cwd, env=env, limit=self.limit, stdin=stdin), output
        except OSError as error:
            advice = "Install git, or put it on PATH." if error.filename == "git" else "Put the folder back."
            raise WorkflowError(
                Code.WORKTREE_FAILED, f"git could not start: {error.filename}: {error.strerror}. {advice}"
            ) from None

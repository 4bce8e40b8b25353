"""Runs the daemon's own git commands, with no prompts or background maintenance, and by default no hooks or signing."""

import builtins
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import DEVNULL

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Checkout
from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.capture import Output, capture
from piewfd.system.linux import memory_file

_SETTINGS = ("core.safecrlf=false", "gc.auto=0", "maintenance.auto=false", "submodule.recurse=false")
_NO_HOOKS = "core.hooksPath=/dev/null"
# By default git syncs neither objects nor refs, and a power cut then leaves empty ones in the user's repository.
_SYNCED = ("core.fsync=all", "core.fsyncMethod=fsync")
# A run launched from a git hook inherits these, and they would point a worktree's commands at the user's checkout.
_REDIRECTS = frozenset(
    f"GIT_{name}"
    for name in ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "PREFIX", "OBJECT_DIRECTORY", "QUARANTINE_PATH")
)
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "error: unable to write file")
_OUTPUT_LIMIT = 1024**3


def without_repository_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Remove the variables, such as GIT_DIR, that would point git at another repository."""
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


@dataclass(frozen=True)
class Git:
    """Runs git commands in one folder. Unless its `settings` are replaced, all that they write is synced to disk."""

    cwd: str
    env: Mapping[str, str] = field(repr=False)
    name: str = "piewf"
    email: str = "piewf@localhost"
    limit: int = _OUTPUT_LIMIT
    """The most bytes that one command may print."""
    bwrap: BwrapConfig | None = None
    settings: tuple[str, ...] = _SYNCED
    variables: Mapping[str, str] = field(default_factory=dict)
    """Our own additions to `env`."""
    is_user: bool = False

    def in_sandbox(self, bwrap: BwrapConfig | None) -> "Git":
        """Return a copy that runs git in a sandbox."""
        return replace(self, bwrap=bwrap)

    def with_author(self, name: str | None, email: str | None) -> "Git":
        """Return a copy that commits with this name and email."""
        return replace(self, name=name or self.name, email=email or self.email)

    def as_user(self, *, hooks: bool = True) -> "Git":
        """Return a copy that has the user's own identity and signing, and by default their hooks."""
        return replace(self, is_user=True, settings=self.settings if hooks else (*self.settings, _NO_HOOKS))

    def with_variables(self, **variables: Path | str) -> "Git":
        """Return a copy with more environment variables."""
        return replace(self, variables={**self.variables, **{name: str(value) for name, value in variables.items()}})

    def in_worktree(self, root: Path | str) -> "Git":
        """Return a copy that runs in a worktree. If its `.git` is gone, git fails and does not search upwards."""
        moved = replace(self, cwd=str(root), settings=(), variables={})
        return moved.with_variables(GIT_CEILING_DIRECTORIES=Path(root).parent)

    async def __call__(self, *arguments: str) -> str:
        """Run a command, and return its output without the last newline."""
        return (await self.bytes(*arguments)).decode(errors="replace").removesuffix("\n")

    async def fields(self, *arguments: str, separator: str = "\0", stdin: int = DEVNULL, also: int = 0) -> list[str]:
        """Run a command, and split its output at `separator`. Names that are not UTF-8 can be passed back to git."""
        return os.fsdecode(builtins.bytes(await self.bytes(*arguments, stdin=stdin, also=also))).split(separator)[:-1]

    async def with_input(self, content: builtins.bytes | str, *arguments: str) -> str:
        """Run a command that reads `content` from its input."""
        with memory_file(os.fsencode(content)) as stdin:
            return (await self.bytes(*arguments, stdin=stdin)).decode().strip()

    async def bytes(self, *arguments: str, stdin: int = DEVNULL, also: int = 0) -> bytearray:
        """Run a command, and return its output. `also` is another exit code that counts as success."""
        code, output = await self._run(arguments, stdin)
        if code not in (0, also):
            cause = "too much output" if output.overflowed else output.stderr.decode(errors="replace").strip()
            if any(phrase in cause for phrase in _FULL_DISK):
                raise WorkflowError(Code.STORAGE_FAILED, f"git has no space left in {self.cwd}")
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"`git {arguments[0]}` failed in {self.cwd}. Fix the cause below, and retry the run.\n{cause}",
            )
        return output.stdout

    async def maybe(self, *arguments: str) -> str | None:
        """Run a command, and return None if it fails."""
        try:
            return await self(*arguments)
        except WorkflowError:
            return None

    async def is_ancestor(self, commit: str, of: str) -> bool:
        return commit == of or await self.maybe("merge-base", "--is-ancestor", commit, of) is not None

    async def has_commit(self, commit: str) -> bool:
        return await self.maybe("cat-file", "-e", f"{commit}^{{commit}}") is not None

    async def is_complete(self, commit: str, *trusted: str) -> bool:
        """Tell whether every object that `commit` needs exists. Those of the `trusted` revisions are assumed to."""
        options = ("--objects", "--quiet", "--missing=allow-promisor")
        return await self.maybe("rev-list", *options, commit, "--not", *trusted, "--") is not None

    async def trees(self, *commits: str) -> list[str]:
        return (await self("rev-parse", *(f"{commit}^{{tree}}" for commit in commits))).split()

    async def commit_tree(self, tree: str, parents: Iterable[str], message: str) -> str:
        return await self("commit-tree", tree, *(word for each in parents for word in ("-p", each)), "-m", message)

    async def refs(self, *patterns: str) -> dict[str, str]:
        """List the refs that match, with their values. Symbolic refs are left out."""
        line_format = "--format=%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)"
        lines = await self.fields("for-each-ref", line_format, *patterns, separator="\n")
        return {ref: value for ref, _, value in (line.partition(" ") for line in lines if line)}

    async def submodule_paths(self) -> list[str]:
        """List the paths that `.gitmodules` declares."""
        listed = await self.maybe("config", "--null", "--file", ".gitmodules", "--get-regexp", r"\.path$")
        return [entry.partition("\n")[2] for entry in (listed or "").split("\0") if entry]

    async def checkout(self) -> Checkout | None:
        """Describe the checkout, or return None outside a repository or before its first commit."""
        output = await self.maybe("rev-parse", "--show-toplevel", "HEAD", "--abbrev-ref", "HEAD")
        if output is None:
            return None
        root, commit, branch = output.rsplit("\n", 2)
        return Checkout(root, commit, None if branch == "HEAD" else branch)

    async def _run(self, arguments: tuple[str, ...], stdin: int) -> tuple[int | None, Output]:
        env = without_repository_variables(self.env)
        for role in () if self.is_user else ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": self.name, f"GIT_{role}_EMAIL": self.email}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **self.variables}
        settings = (*_SETTINGS, *(() if self.is_user else (_NO_HOOKS, "commit.gpgSign=false")), *self.settings)
        command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
        if self.bwrap:
            command, env = self.bwrap.wrap(command, self.cwd, env)
        output = Output()
        try:
            return await capture(command, output, cwd=self.cwd, env=env, limit=self.limit, stdin=stdin), output
        except OSError as error:
            advice = "Install git, or put it on PATH." if error.filename == "git" else "Put the folder back."
            raise WorkflowError(
                Code.WORKTREE_FAILED, f"git could not start: {error.filename}: {error.strerror}. {advice}"
            ) from None

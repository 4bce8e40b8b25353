"""Finds the remotes of a branch of the user's, and fetches from and pushes to them as the user would."""

from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.capture import Output, capture
from piewfd.workspaces.git import Git, without_repository_variables
from piewfd.workspaces.landing.forge import Address, address_of, land_failure

_OUTPUT_BYTES = 256 * 1024**2  # A pre-push hook may run the tests.
_SECONDS = 3600
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}


@dataclass(frozen=True)
class Remote:
    """A remote of the user's repository."""

    git: Git
    name: str
    address: Address
    source: str = field(repr=False)
    """What to fetch from: its name, or the URL that it pushes to if that is another. A URL may hold a token."""

    async def fetch(self, branch: str) -> str | None:
        """Fetch the tip of a branch without moving any ref. Return None if the remote has no such branch."""
        ref = f"refs/heads/{branch}"
        listed = (line.split("\t") for line in (await self._read("ls-remote", "--", self.source, ref)).splitlines())
        commit = next((commit for commit, name in listed if name == ref), None)
        if commit:  # Git skips the transfer if it has all of the commit.
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--recurse-submodules=no")
            await self._read("-c", "core.fsync=all", "fetch", *options, "--", self.source, commit)
        return commit

    async def push(self, commit: str, branch: str) -> bool:
        """Create or fast-forward a branch, with the user's hooks. Return False if it has commits that this lacks."""
        options = ("--porcelain", "--no-follow-tags", "--recurse-submodules=check")
        ref = f"refs/heads/{branch}"
        code, output = await self._run("push", *options, "--", self.name, f"{commit}:{ref}")
        if code == 0 or f"{ref}\t[rejected]" in output.text("stdout"):
            return code == 0
        problem = f"The push to {self.name} failed. Fix the cause below, and land again."
        raise land_failure(problem, output.text("stdout") + output.text("stderr"), self.git.env)

    async def _read(self, *arguments: str) -> str:
        code, output = await self._run(*arguments)
        if code != 0:
            problem = f"git cannot read {self.name}. Make `git fetch {word(self.name)}` work without a prompt"
            raise land_failure(f"{problem}, and land again.", output.text("stderr"), self.git.env)
        return output.text("stdout")

    async def _run(self, *arguments: str) -> tuple[int | None, Output]:
        """Run git with the user's own settings. The daemon's turn hooks off, and Git LFS uploads from one."""
        env, output = without_repository_variables(self.git.env) | _NO_PROMPTS, Output()
        command, cwd = ["git", *arguments], self.git.cwd
        try:
            return await capture(command, output, cwd=cwd, env=env, limit=_OUTPUT_BYTES, seconds=_SECONDS), output
        except TimeoutError:
            problem = f"git has not finished with {self.name} in an hour. Check the connection, and land again."
            raise land_failure(problem, output.text("stderr"), self.git.env) from None


class Route(NamedTuple):
    """Where a pull request for a branch of the user's goes."""

    base: Remote
    branch: str
    """The branch's name on `base`."""
    head: Remote
    """The remote that the user pushes to, which may be a fork."""


async def find_route(git: Git, branch: str) -> Route:
    """Take the branch's upstream, else `origin`, else the only remote. Pushes go where `git push` would send them."""
    names = await git.fields("remote", separator="\n")

    async def configured(key: str) -> str | None:
        name = await git.maybe("config", key)
        return name if name in names else None

    upstream = await configured(f"branch.{branch}.remote")
    base = upstream or ("origin" if "origin" in names else names[0] if len(names) == 1 else None)
    if base is None:
        problem = (
            f"{branch} has no upstream, and the repository has several remotes. Choose one with "
            f"`git push --set-upstream REMOTE {word(branch)}`"
            if names
            else "A pull request needs a remote, and the repository has none. Add one with `git remote add origin URL`"
        )
        raise WorkflowError(Code.LAND_FAILED, f"{problem}, and land again.")
    head = await configured(f"branch.{branch}.pushRemote") or await configured("remote.pushDefault") or base
    tracked = upstream and await git.maybe("config", f"branch.{branch}.merge")
    name = (tracked or branch).removeprefix("refs/heads/")
    return Route(await _remote(git, base), name, await _remote(git, head, "--push"))


async def _remote(git: Git, name: str, *options: str) -> Remote:
    url = await git("remote", "get-url", *options, "--", name)
    if not (address := address_of(url)):
        raise WorkflowError(
            Code.LAND_FAILED,
            f"The remote {name} is no repository on GitHub or GitLab, so it has no pull requests. "
            "Correct it with `git remote set-url`, or land without a pull request.",
        )
    return Remote(git, name, address, name if url == await git("remote", "get-url", "--", name) else url)

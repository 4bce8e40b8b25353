"""Lists, opens and edits pull requests through the user's `gh` or `glab`, which hold the logins.

Both are used by their `api` command, which never prompts and reads every text as JSON from its input.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.capture import Output, capture, run_command
from piewfd.system.linux import memory_file
from piewfd.system.secrets import redact, without_logins

_SECONDS = 120
_OUTPUT_BYTES = 64 * 1024**2
_CAUSE_LENGTH = 2000
_SCP_ADDRESS = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.+)")
_QUIET = {"GH_NO_UPDATE_NOTIFIER": "1", "GLAB_CHECK_UPDATE": "false", "NO_COLOR": "1"}
_COLOURING = ("CLICOLOR_FORCE", "GH_FORCE_TTY")


class Address(NamedTuple):
    """Where a repository is on a forge."""

    host: str
    """With its port, if that is the web server's."""
    path: str
    is_ssh: bool


class PullRequest(NamedTuple):
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    base: str
    commit: str
    body: str


def address_of(url: str) -> Address | None:
    """Parse a git remote's URL. Return None for one that is on this machine, or malformed."""
    if short := _SCP_ADDRESS.fullmatch(url):
        url = f"ssh://{short[1]}/{short[2]}"
    with suppress(ValueError):
        parts = urlsplit(url)
        is_web, path = parts.scheme in ("http", "https"), parts.path.strip("/").removesuffix(".git")
        if parts.hostname and re.fullmatch(r"\w[\w.-]*", parts.hostname) and "/" in path:
            port = f":{parts.port}" if is_web and parts.port not in (None, 443) else ""
            return Address(parts.hostname + port, path, not is_web)
    return None


def land_failure(problem: str, cause: str, env: Mapping[str, str]) -> WorkflowError:
    """Make the error for a failed command, with the end of its output and no tokens."""
    cause = without_logins(redact(cause, env)).strip()[-_CAUSE_LENGTH:]
    return WorkflowError(Code.LAND_FAILED, f"{problem}\n{cause}".rstrip())


@dataclass(frozen=True)
class Forge(ABC):
    """The pull requests of the repository `base` that come from `head`, which is the same or a fork."""

    program: ClassVar[str]
    public_hosts: ClassVar[str]
    """A pattern for the hosts that are known to be of this kind. Its first group is the web server."""
    host_variables: ClassVar[tuple[str, ...]]

    host: str
    base: str
    head: str
    env: Mapping[str, str] = field(repr=False)
    _repositories: dict[str, Json] = field(default_factory=dict, init=False)

    @abstractmethod
    async def pull_requests(self, branch: str) -> list[PullRequest]:
        """List those that have ever been opened from a branch."""

    @abstractmethod
    async def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> str:
        """Open one, and return its URL."""

    @abstractmethod
    async def edit(self, number: int, body: str) -> None:
        """Replace the description of one."""

    async def _repository(self, path: str) -> Json:
        """Read what the API says of a repository, once."""
        if path not in self._repositories:
            self._repositories[path] = await self._api("GET", path)
        return self._repositories[path]

    async def _api(self, method: str, path: str, content: Json = None) -> Json:
        program, output = self.program, Output()
        command = [program, "api", path, f"--method={method}"]
        command += ["--input=-", "--header=Content-Type: application/json"] if content else []
        # `--hostname` refuses a port. Outside any repository, both take the host from their variable.
        env = _quiet(self.env) | {self.host_variables[0]: self.host}
        try:
            with memory_file(msgspec.json.encode(content)) as stdin:
                code = await capture(
                    command, output, cwd="/", env=env, limit=_OUTPUT_BYTES, stdin=stdin, seconds=_SECONDS
                )
        except TimeoutError:
            problem = f"{self.host} has not answered `{program}` in {_SECONDS} seconds. Land again later."
            raise WorkflowError(Code.LAND_FAILED, problem) from None
        except OSError as error:
            problem = f"A pull request at {self.host} needs `{program}`, which could not start: {error.strerror}."
            raise WorkflowError(Code.LAND_FAILED, f"{problem} Install it, run {self._login}, and land again.") from None
        if code == 0:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(output.stdout)
        problem = (
            f"`{program}` cannot read {self.base} at {self.host}. If it is logged out, run {self._login}."
            if method == "GET"
            else f"{self.host} did not accept the pull request, though its branch is pushed."
        )
        cause = f"{output.text('stderr').strip()}\n{output.text('stdout')}"
        raise land_failure(f"{problem} Fix the cause below, and land again.", cause, self.env)

    @property
    def _login(self) -> str:
        return f"`{self.program} auth login --hostname {word(self.host)}`"


class GitHub(Forge):
    program = "gh"
    public_hosts = r"(?:ssh\.|www\.)?(github\.com|[\w-]+\.ghe\.com)"
    host_variables = ("GH_HOST",)

    async def pull_requests(self, branch: str) -> list[PullRequest]:
        query = urlencode({"head": await self._qualified(branch), "state": "all"})
        return [
            PullRequest(
                each["number"],
                each["html_url"],
                "merged" if each["merged_at"] else each["state"],
                each["base"]["ref"],
                each["head"]["sha"],
                each["body"] or "",
            )
            for each in await self._api("GET", f"repos/{quote(self.base)}/pulls?{query}")
        ]

    async def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> str:
        content = {"head": await self._qualified(branch), "base": base, "title": title, "body": body, "draft": draft}
        content |= {} if self.head == self.base else {"head_repo": self.head}  # One owner may have both.
        return str((await self._api("POST", f"{await self._present_path()}/pulls", content))["html_url"])

    async def edit(self, number: int, body: str) -> None:
        await self._api("PATCH", f"{await self._present_path()}/pulls/{number}", {"body": body})

    # A remote's URL goes on working after its repository has moved, but the API redirects only reads.

    async def _qualified(self, branch: str) -> str:
        return f"{(await self._repository(f'repos/{quote(self.head)}'))['owner']['login']}:{branch}"

    async def _present_path(self) -> str:
        return f"repos/{(await self._repository(f'repos/{quote(self.base)}'))['full_name']}"


class GitLab(Forge):
    program = "glab"
    public_hosts = r"(?:altssh\.|www\.)?(gitlab\.com)"
    host_variables = ("GITLAB_HOST", "GITLAB_URI", "GL_HOST")

    async def pull_requests(self, branch: str) -> list[PullRequest]:
        base, head = await self._project_ids()
        states: dict[str, Literal["merged", "closed"]] = {"merged": "merged", "closed": "closed"}
        return [
            PullRequest(
                each["iid"],
                each["web_url"],
                states.get(each["state"], "open"),
                each["target_branch"],
                each["sha"],
                each["description"] or "",
            )
            for each in await self._api("GET", f"projects/{base}/merge_requests?{urlencode({'source_branch': branch})}")
            if each["source_project_id"] == head
        ]

    async def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> str:
        target, source = await self._project_ids()
        content = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": target,
            "title": f"Draft: {title}" if draft else title,
            "description": body,
        }
        return str((await self._api("POST", f"projects/{source}/merge_requests", content))["web_url"])

    async def edit(self, number: int, body: str) -> None:
        base, _ = await self._project_ids()
        await self._api("PUT", f"projects/{base}/merge_requests/{number}", {"description": body})

    async def _project_ids(self) -> tuple[int, int]:
        base, head = [await self._repository(f"projects/{quote(each, safe='')}") for each in (self.base, self.head)]
        return base["id"], head["id"]


_KINDS: tuple[type[GitHub | GitLab], ...] = (GitHub, GitLab)


async def find_forge(base: Address, head: Address, env: Mapping[str, str]) -> Forge:
    """Choose the program for a host by its name, or by the logins that the user has.

    The host itself is not asked what it is, since that would send it a token from the environment.
    """
    hosts = dict.fromkeys([base.host, await _ssh_host_name(base.host, env)] if base.is_ssh else [base.host])
    for host in hosts:
        for kind in _KINDS:
            if public := re.fullmatch(kind.public_hosts, host):
                return kind(public[1], base.path, head.path, env)
            if any(re.sub(r"^\w+://|/$", "", env.get(name, "")).lower() == host for name in kind.host_variables):
                return kind(host, base.path, head.path, env)
    for host in hosts:
        for kind in _KINDS:
            if await _output_of([kind.program, "auth", "status", f"--hostname={host}"], env) is not None:
                return kind(host, base.path, head.path, env)
    raise WorkflowError(
        Code.LAND_FAILED,
        f"A pull request needs `gh` or `glab`, and neither is logged in at {host}. Run `gh auth login --hostname "
        f"{host}` for GitHub, or `glab auth login --hostname {host}` for GitLab, and land again.",
    )


async def _ssh_host_name(host: str, env: Mapping[str, str]) -> str:
    """Resolve an alias of the user's ssh configuration, such as people with two accounts have."""
    found = re.search(r"^hostname (\S+)$", await _output_of(["ssh", "-G", host], env) or "", re.MULTILINE)
    return found[1] if found else host


async def _output_of(command: list[str], env: Mapping[str, str]) -> str | None:
    """Return what a command prints, or None if it fails, is late or is not installed."""
    with suppress(OSError):
        code, output = await run_command(command, cwd="/", env=_quiet(env), seconds=_SECONDS)
        return output.text("stdout") if code == 0 else None
    return None


def _quiet(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _COLOURING} | _QUIET

"""Writes the title and the description of a worktree's pull request.

They are published, so they have no secrets, no paths of this machine, no output, and no commands but the checks.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import Payload, Worktree
from piewf_protocol.formats import count, dollars, duration, strip_escapes
from piewf_protocol.locations import Environment
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.files import printable
from piewfd.system.secrets import Redactor, without_logins
from piewfd.views.files import Unpack
from piewfd.views.worktrees import last_commands

_TITLE_LENGTH = 240
_TEXT_LENGTH = 400
_NAME_LENGTH = 120
_AGENTS_SHOWN = 10
_FILES_SHOWN = 50
_LIST_LENGTH = 20_000  # Two of them and the rest stay under GitHub's limit of 65,536 characters.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&!]")
_REFERENCE = re.compile(r"[@#](?=\w)|(?<=issues)/(?=\d)")
_LOCAL_PATH = re.compile(r"(?<![\w./~-])(?:file://)?/(?:home|Users|root|tmp|var|run|mnt|media|dev/shm)/[^\s'\"`]*")


@dataclass(frozen=True)
class PullRequestText:
    """The texts for one worktree of a run. `env` has the secrets to redact."""

    run: RunState
    worktree: Worktree
    unpack: Unpack
    env: Environment

    def title(self, subject: str) -> str:
        """Make the title from the subject of the commit."""
        return self._line(subject, _TITLE_LENGTH)

    def body(self, files: Sequence[str], check: str | None) -> str:
        """Describe the work, in Markdown. `check` is the command that has passed on the commit."""
        created = self.run.created
        agents = [each for each in self._operations() if each.is_agent and each.value]
        names = [f"- {self._code(printable(each))}" for each in files[:_FILES_SHOWN]]
        origin = f"the workflow {self._code(created.name)}, in the worktree {self._code(self.worktree.name)}"
        sections = {
            "Summary": [
                f"Made by {origin} of the piewf run `{self.run.short_id}`.",
                *([f"\nGoal: {self._prose(created.description)}"] if created.description else []),
            ],
            "Agents": _listed([self._exchange(each) for each in agents[:_AGENTS_SHOWN]], len(agents)),
            f"{count(len(files), 'file')} changed": _listed(names, len(files)),
            "Checks": list(self._checks(check)),
            "Cost": list(self._cost()),
        }
        return "\n\n".join("\n".join([f"## {heading}\n", *lines]) for heading, lines in sections.items() if lines)

    def _operations(self) -> list[Operation]:
        """List the worktree's operations. A graph's other worktrees only feed this one, so theirs count too."""
        is_graph = bool(self.run.created.compiled)
        return [each for each in self.run.operations.values() if is_graph or each.worktree == self.worktree.name]

    def _exchange(self, agent: Operation) -> str:
        """Quote an agent's task and answer. A prompt may go on to quote output, so only its start is used."""
        assert agent.value
        prompt = str(self._decode(agent.request.request)["subject"]).strip()
        # A graph's prompt begins with the outputs of the earlier stages.
        task = agent.title if self.run.created.compiled else prompt.partition("\n")[0]
        answer = self._decode(agent.value)
        text = answer if isinstance(answer, str) else msgspec.json.encode(answer).decode()
        return f"- **Asked:** {self._prose(task)}\n\n  **Answered:** {self._prose(text)}"

    def _checks(self, check: str | None) -> Iterator[str]:
        yield f"- {self._code(check)} passed on this commit." if check else "- No check was run on this commit."
        if last := last_commands(self.run).get(self.worktree.name):
            endings = {0: "passed", None: "did not finish"}
            ending = endings.get(last.exit_code, f"failed with exit code {last.exit_code}")
            since = ", and an agent has changed files since" if last.is_stale else ""
            yield f"- The worktree's last command, {self._code(last.title)}, {ending}{since}."

    def _cost(self) -> Iterator[str]:
        whole = self.run.usage()
        own = [each.usage for each in self._operations() if each.is_agent]
        tokens, cost = sum(each.new_tokens for each in own), sum(each.cost_usd for each in own)
        if tokens != whole.new_tokens and not self.run.created.ancestry:  # A retry has not paid for what it reuses.
            yield f"- This worktree: {count(tokens, 'token')}, {dollars(cost)}"
        yield f"- The run: {count(whole.new_tokens, 'token')}, {dollars(whole.cost_usd)}, {duration(whole.duration_ms)}"

    def _decode(self, payload: Payload) -> Json:
        return msgspec.json.decode(self.unpack(payload))

    def _prose(self, text: str) -> str:
        """Escape a text, so that it is no markup, notifies nobody and closes no issue."""
        escaped = _MARKUP.sub(r"\\\g<0>", self._line(text, _TEXT_LENGTH))
        return _REFERENCE.sub(r"\g<0>&#8203;", escaped)

    def _code(self, text: str) -> str:
        line = self._line(text, _NAME_LENGTH)
        if not (ticks := re.findall("`+", line)):
            return f"`{line}`"
        return f"`{max(ticks)} {line} {max(ticks)}`"

    def _line(self, text: str, length: int) -> str:
        """Make a text fit to publish. It is one line, since GitLab obeys a line such as `/merge`."""
        text = without_logins(Redactor([self.env]).redact_text(strip_escapes(text)))
        for folder, shown in self._folders():
            text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w-])", shown, text)
        line = " ".join("".join(each if each.isprintable() else " " for each in _LOCAL_PATH.sub("…", text)).split())
        return line if len(line) <= length else f"{line[: length - 1]}…"

    def _folders(self) -> list[tuple[str, str]]:
        """List the folders of this machine that texts often name, innermost first, with what to write for each."""
        roots = [each.root for each in (self.worktree, *self.worktree.formerly, *self.run.worktrees.values())]
        folders = {self.env.get("HOME", ""): "~"} | dict.fromkeys([*roots, self.run.checkout_of(self.worktree)], ".")
        return sorted((each for each in folders.items() if len(each[0]) > 1), key=lambda each: -len(each[0]))


def _listed(items: list[str], total: int) -> list[str]:
    """Keep as many of a list's first items as fit, and count the others."""
    while sum(map(len, items)) > _LIST_LENGTH:
        items = items[:-1]
    return items if len(items) == total else [*items, f"- And {total - len(items):,} more"]

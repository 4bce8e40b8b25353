"""Writes the title and the description of a worktree's pull request.

They are published, so they have no secrets, no paths of this machine, no output, and no commands but the checks.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from piewf_protocol.budget import Usage
from piewf_protocol.events import Worktree
from piewf_protocol.formats import count, dollars, duration, strip_escapes
from piewf_protocol.locations import Environment
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.files import printable
from piewfd.system.secrets import Redactor, without_logins
from piewfd.views.worktrees import ending_of, last_commands

_TITLE_LENGTH = 240
_TEXT_LENGTH = 400
_NAME_LENGTH = 120
_READ_LENGTH = 8000
_AGENTS_SHOWN = 10
_FILES_SHOWN = 50
_LIST_LENGTH = 20_000  # Two of them and the rest stay under GitHub's limit of 65,536 characters.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&!]")
_REFERENCE = re.compile(r"[@#](?=\w)|(?<=issues)/(?=\d)")
_LOCAL_PATH = re.compile(r"(?<![\w./~-])(?:file://)?/(?:home|Users|root|tmp|var|run|mnt|media|dev/shm)/[^\s'\"`]*")


class Exchange(NamedTuple):
    """What an agent was asked, and what it answered."""

    title: str
    prompt: str
    answer: bytes
    """As JSON."""


@dataclass(frozen=True)
class PullRequestText:
    """The texts for one worktree of a run. `env` has the secrets to redact."""

    run: RunState
    worktree: Worktree
    landing: RunState
    """The run that lands it, which may be `run` itself."""
    env: Environment

    def title(self, message: str) -> str:
        """Make the title from the commit's message."""
        return self._line(message.strip().partition("\n")[0], _TITLE_LENGTH)

    def quoted_agents(self) -> list[Operation]:
        """List the agents whose exchanges `body` is to be given."""
        return [each for each in self._agents() if each.value][:_AGENTS_SHOWN]

    def body(self, exchanges: Sequence[Exchange], files: Sequence[str], check: str | None) -> str:
        """Describe the work, in Markdown. `check` is the command that has passed on the commit."""
        created, answers = self.run.created, sum(bool(each.value) for each in self._agents())
        names = [f"- {self._code(printable(each))}" for each in files[:_FILES_SHOWN]]
        origin = f"the workflow {self._code(created.name)}, in the worktree {self._code(self.worktree.name)}"
        sections = {
            "Summary": [
                f"Made by {origin} of the piewf run `{self.run.short_id}`.",
                *([f"\nGoal: {self._prose(created.description)}"] if created.description else []),
            ],
            "Agents": _listed(list(map(self._quoted, exchanges)), answers),
            f"{count(len(files), 'file')} changed": _listed(names, len(files)),
            "Checks": list(self._checks(check)),
            "Cost": list(self._cost()),
        }
        return "\n\n".join("\n".join([f"## {heading}\n", *lines]) for heading, lines in sections.items() if lines)

    def _agents(self) -> list[Operation]:
        """List the worktree's agents. A graph's other worktrees only feed this one, so theirs count too."""
        agents = (each for each in self.run.operations.values() if each.is_agent and each.worktree)
        return [each for each in agents if self.run.created.compiled or each.worktree == self.worktree.name]

    def _quoted(self, exchange: Exchange) -> str:
        """Quote a task's first line and its answer. A prompt may go on with output, and a graph's begins with it."""
        task = exchange.title if self.run.created.compiled else exchange.prompt.strip().partition("\n")[0]
        answer = msgspec.json.decode(exchange.answer)
        text = answer if isinstance(answer, str) else exchange.answer.decode()
        return f"- **Asked:** {self._prose(task)}\n\n  **Answered:** {self._prose(text.partition('```')[0] or '…')}"

    def _checks(self, check: str | None) -> Iterator[str]:
        yield f"- {self._code(check)} passed on this commit." if check else "- No check was run on this commit."
        if last := last_commands(self.landing).get(self.worktree.name):
            yield f"- The worktree's last command, {self._code(last.title)}, {ending_of(last)}."

    def _cost(self) -> Iterator[str]:
        whole, own = self.run.usage(), _usage_of(self._agents())
        if own.new_tokens != whole.new_tokens and not self.run.created.ancestry:  # A retry pays nothing for reuse.
            yield f"- This worktree: {_spending(own)}"
        yield f"- The run: {_spending(whole)}, {duration(whole.duration_ms)}"
        operations = self.landing.operations.values() if self.landing.created.lands else ()
        if menders := [each for each in operations if each.is_agent and each.worktree == self.worktree.name]:
            yield f"- Mending it to land: {_spending(_usage_of(menders))}"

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
        text = text if len(text) <= _READ_LENGTH else f"{text[:_READ_LENGTH]}…"
        text = without_logins(Redactor([self.env]).redact_text(strip_escapes(text)))
        for folder, shown in self._folders():
            text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w-])", shown, text)
        line = " ".join("".join(each if each.isprintable() else " " for each in _LOCAL_PATH.sub("…", text)).split())
        return line if len(line) <= length else f"{line[: length - 1]}…"

    def _folders(self) -> list[tuple[str, str]]:
        """List the folders of this machine that texts often name, innermost first, with what to write for each."""
        roots = [each.root for each in self.run.worktrees.values()] + [each.root for each in self.worktree.formerly]
        folders = {self.env.get("HOME", ""): "~"} | dict.fromkeys([*roots, self.run.checkout_of(self.worktree)], ".")
        return sorted((each for each in folders.items() if len(each[0]) > 1), key=lambda each: -len(each[0]))


def _listed(items: list[str], total: int) -> list[str]:
    """Keep as many of a list's first items as fit, and count the others."""
    while sum(map(len, items)) > _LIST_LENGTH:
        items = items[:-1]
    return items if len(items) == total else [*items, f"- And {total - len(items):,} more"]


def _usage_of(agents: list[Operation]) -> Usage:
    return sum((each.usage for each in agents), Usage())


def _spending(usage: Usage) -> str:
    return f"{count(usage.new_tokens, 'token')}, {dollars(usage.cost_usd)}"

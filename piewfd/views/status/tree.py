"""Builds the result of `tree`: a run's rows as nested nodes, with what each operation is doing."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.budget import Accounting
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewf_protocol.formats import context_text
from piewf_protocol.results import Blocker
from piewf_protocol.states import FINISHED, OperationStatus
from piewf_protocol.tree import ATTACHMENT_LABELS, COMPOUND_KINDS, ArtifactKind, Fact, Node, ToolCall, Tree
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import brief, without_tool_output
from piewfd.views.status.blockers import blockers, run_display_state
from piewfd.views.status.rows import Grouping, Row
from piewfd.views.status.run import summary
from piewfd.views.worktrees import worktrees

_TEXT_LENGTH = 500
_LOG_LENGTH = 200
_PRIORITY: dict[OperationStatus, int] = {"running": 3, "retrying": 3, "waiting_for_child": 3, "paused": 3, "failed": 2}
_FAMILIAR_KINDS = {"agent", "shell", "function", "land", "tool", "checkpoint", "ask", "wait"}
"""A row of any other kind says what its kind is, because clients have no symbol for it."""


def tree(
    run: RunState,
    directory: Path,
    now: int,
    last_lines: Mapping[str, str],
    limit: int | None = None,
    waiting_on: list[Blocker] | None = None,
) -> Tree:
    """Build a run's tree, with at most `limit` operations.

    `last_lines` has the latest output of each running command. `waiting_on` replaces the blockers in the log.
    """
    grouping, about = Grouping.of(run), summary(run, directory, now)
    root, waiting_on = grouping.root, waiting_on or list(blockers(run))
    builder = _NodeBuilder(run, grouping, now, last_lines, limit)
    return Tree(
        run=about if limit is None else replace(about, error=brief(about.error)),
        at=now,
        display_state=run_display_state(run, waiting_on, now),
        lands=run.created.lands,
        extended=run.config.extended,
        foreground=run.config.launch_mode == "foreground",
        accounting=run.spent,
        tally=root.tally,
        working=root.count_shown_as("running", "retrying"),
        nodes=builder.children(root),
        hidden=builder.hidden(root),
        description=run.created.description,
        budget=run.budget.limits or None,
        budget_version=run.budget.version if run.budget.limits else None,
        crossings=dict(run.budget.crossings),
        waiting_on=waiting_on,
        worktrees=worktrees(run),
        warnings=list(run.warnings),
        logs=list(run.last_logs) if limit is None else [log[:_LOG_LENGTH] for log in list(run.last_logs)[-2:]],
    )


def _nearest_phases(root: Row, current: str | None, limit: int) -> list[Row]:
    phases = [row for row in root.children.values() if row.kind == "phase"]
    here = next((index for index, row in enumerate(phases) if row.phase == current), 0)
    return [row for _, row in sorted(enumerate(phases), key=lambda each: abs(each[0] - here))[:limit]]


def _priority(row: Row) -> tuple[int, int]:
    """Rank active operations highest, then failures, then the latest to finish, and then the next in the queue."""
    assert row.operation and row.own_states
    if (state := row.own_states[0]) == "queued":
        return 0, -row.seq
    return _PRIORITY.get(state, 1), (row.operation.outcome or row.operation.request).seq


class _NodeBuilder:
    """Turns rows into nodes. With a `limit`, it includes only so many operations, and the groups around them."""

    def __init__(
        self, run: RunState, grouping: Grouping, now: int, last_lines: Mapping[str, str], limit: int | None
    ) -> None:
        self._run, self._grouping, self._now, self._last_lines = run, grouping, now, last_lines
        self._is_limited = limit is not None
        chosen = heapq.nlargest(limit or 0, grouping.operations.values(), key=_priority)
        self._included_below = Counter(ancestor for row in chosen for ancestor in row.ancestors)
        self._included = {*chosen, *self._included_below, *_nearest_phases(grouping.root, run.phase, limit or 0)}

    def children(self, parent: Row) -> list[Node]:
        return [
            self._node(row.unmerged())
            for row in parent.children.values()
            if not self._is_limited or row in self._included
        ]

    def hidden(self, row: Row) -> int:
        """Count the operations below a row that the limit leaves out."""
        return sum(row.counts.values()) - self._included_below[row] if self._is_limited else 0

    def _node(self, row: Row) -> Node:
        (state, display_state), title, operation = self._grouping.states(row, self._now), row.title, row.operation
        error = visible_error(operation) if operation else None
        node = Node(
            id=row.id,
            kind=row.kind,
            title=title,
            state=state,
            display_state=None if display_state == state else display_state,
            trail=row.position(title)[1],
            started_at=row.started_at,
            ended_at=row.last_event_at if state in FINISHED else None,
            error=brief(error) if self._is_limited else error,
            stalled=display_state == "stalled",
            worktree=operation.worktree if operation else None,
            reused=operation is not None and operation.reused_from is not None,
            artifacts=artifacts_of(operation) if operation else [],
        )
        if row.children or not operation:
            children, hidden = self.children(row), self.hidden(row)
            node = replace(node, accounting=row.spent, children=children, hidden=hidden, tally=row.tally)
        return self._with_activity(node, operation, row.own_spent) if operation else node

    def _with_activity(self, node: Node, operation: Operation, spent: Accounting) -> Node:
        """Add the fields that only one kind of operation has, and the facts that they amount to."""
        if node.kind == "agent":
            node = replace(
                node,
                accounting=spent,
                agent_id=self._run.agent_id(operation),
                model=operation.model,
                role=operation.role,
                attempt=len(operation.agent.attempts) or None,
                tool_calls=[ToolCall(*call) for call in operation.agent.tools_running.items()],
                last_event_at=operation.last_event_at,
                attached=operation.attached,
            )
        elif node.kind == "shell":
            exited = operation.command.exited
            node = replace(
                node,
                command=_command(operation),
                last_line=exited.last_line if exited else self._last_lines.get(node.id),
                exit_code=operation.exit_code if operation.command_result else None,
            )
            if self._run.is_landings_git(operation):
                node = replace(node, command=None, last_line=node.last_line if node.exit_code else None)
        elif operation.question_name and operation.value and (answer := _inline_value(operation.value)):
            node = replace(node, last_line=answer[:_TEXT_LENGTH])
        elif operation.wait_until:
            node = replace(node, until=operation.wait_until)
        return replace(node, activity=facts) if (facts := list(_activity(node, operation))) else node


def _activity(node: Node, operation: Operation) -> Iterator[Fact]:
    """Yield the facts that clients show after an operation's title."""
    is_finished = node.state in FINISHED
    if node.kind not in _FAMILIAR_KINDS:
        yield Fact(node.kind)
    if node.stalled:
        yield Fact("silent for", "warning", since=node.last_event_at)
    if loop := operation.loop:
        yield Fact(f"looping: {loop.tool} failed {loop.failures} times", "warning")
    if not is_finished and (node.attempt or 1) > 1:
        yield Fact(f"attempt {node.attempt}", "warning")
    if node.attached:
        yield Fact(ATTACHMENT_LABELS[node.attached], "warning")
    if node.tool_calls:
        yield Fact(", ".join(call.name for call in node.tool_calls), "active")
    if node.state == "cancelled" and node.display_state == "completed":
        yield Fact("no longer needed")
    elif node.kind == "wait":
        yield Fact("waited") if is_finished else Fact("waits", until=node.until)
    if node.state == "completed" and node.display_state == "failed":
        yield Fact("killed" if node.exit_code is None else f"exit {node.exit_code}", "warning")
    if node.last_line:
        yield Fact(f"› {node.last_line}")
    if node.reused:
        yield Fact("reused")


def _command(shell: Operation) -> str:
    if shell.is_setup:
        return (shell.command.setup_command or shell.title)[:_TEXT_LENGTH]
    request = _inline_value(shell.request.request)
    return str(request["subject"])[:_TEXT_LENGTH] if request else shell.request.title


def _inline_value(payload: Payload) -> Json:
    """Decode a payload's value, or return None if it is stored in a blob. A live run holds it as raw JSON."""
    return msgspec.json.decode(payload.value) if isinstance(payload.value, msgspec.Raw) else payload.value


def visible_error(operation: Operation) -> Failure | None:
    """Return an operation's error without anything that a tool said, since that may quote private arguments."""
    if (error := operation.error) is None:
        return None
    return Failure(error.code, "") if operation.request.kind == "tool" else without_tool_output(error)


def artifacts_of(operation: Operation) -> list[ArtifactKind]:
    """List the texts that `artifact` can return for an operation. A tool's arguments and result are private."""
    if operation.is_agent:
        agent, is_reused = operation.agent, operation.reused_from
        has: dict[ArtifactKind, object] = {
            "prompt": True,
            "systemPrompt": agent.system_prompt or is_reused,
            "result": operation.value,
            "transcript": agent.attempts or is_reused,
        }
        return [kind for kind, present in has.items() if present]
    if operation.shown_kind == "shell":
        has_output = operation.command_result or operation.command.partial_output or operation.state == "running"
        return ["result", "command"] if has_output else ["command"]
    if operation.request.kind == "checkpoint":
        request = _inline_value(operation.request.request)
        return ["context"] if request is None or context_text(request["options"].get("context")) else []
    return ["result"] if operation.request.kind in COMPOUND_KINDS and operation.value else []

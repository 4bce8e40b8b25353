"""Groups a run's operations by phase and by scope."""

import heapq
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewf_protocol.scope import Scope, scope_path
from piewf_protocol.states import ENDED, ENDS_AS, FINISHED, GROUP_STATES, HALTED, OperationStatus
from piewf_protocol.tree import ArtifactKind, Node, NodeKind, ToolCall, Tree
from piewf_protocol.usage import Accounting
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import brief, without_tool_output
from piewfd.views.status.obstacles import obstacles
from piewfd.views.status.run import summary, worktrees

_DEPTH_LIMIT = 12  # a recursive script can nest far deeper than anyone can read
_COMMAND_LENGTH = 500
_LOG_LENGTH = 200
_URGENCY: dict[OperationStatus, int] = {"running": 3, "retrying": 3, "waiting_for_child": 3, "paused": 3, "failed": 2}


@dataclass
class _Group:
    id: str
    kind: Literal["phase", "scope"]
    title: str
    is_open: bool
    """The script is still in it, so more may come."""
    members: dict[str, "_Group | Operation"] = field(default_factory=dict)
    below: list[Operation] = field(default_factory=list)
    parent: Operation | None = None
    """The operation whose children these are, if it is one's."""


def tree(run: RunState, directory: Path, now: int, last_lines: Mapping[str, str], limit: int | None = None) -> Tree:
    """`last_lines` are those of the commands that are running."""
    root = _grouped(run)
    shown = root.below if limit is None else heapq.nlargest(limit, root.below, key=_interest)
    if limit is not None:
        _drop_far_phases(root, run, shown, limit)
    whole = _Painter(run, now, last_lines, {operation.path for operation in shown}, limit is not None).group(root)
    about = summary(run, directory, now)
    return Tree(
        run=about if limit is None else replace(about, error=brief(about.error)),
        at=now,
        extended=run.config.extended,
        foreground=run.config.launch_mode == "foreground",
        accounting=run.spent,
        tally=whole.tally,
        nodes=whole.children,
        hidden=whole.hidden,
        description=run.created.description,
        budget=run.budget.limits or None,
        budget_version=run.budget.version if run.budget.limits else None,
        crossings=dict(run.budget.crossings),
        waiting_on=list(obstacles(run)),
        worktrees=worktrees(run),
        warnings=list(run.warnings),
        logs=list(run.last_logs) if limit is None else [log[:_LOG_LENGTH] for log in list(run.last_logs)[-2:]],
    )


def _drop_far_phases(root: _Group, run: RunState, shown: list[Operation], limit: int) -> None:
    """Keeps those that hold a shown operation, and so many of those nearest to the current one."""
    phases = [member for member in root.members.values() if isinstance(member, _Group) and member.kind == "phase"]
    current = next((index for index, phase in enumerate(phases) if phase.title == run.phase), 0)
    near = set(heapq.nsmallest(limit, range(len(phases)), key=lambda index: abs(index - current)))
    paths = {operation.path for operation in shown}
    for index, phase in enumerate(phases):
        if index not in near and not any(each.path in paths for each in phase.below):
            del root.members[phase.id]


def _interest(operation: Operation) -> tuple[int, int]:
    """What is going on, then what went wrong, then what has just finished, and last what is next in the queue."""
    state = _state_of(operation)
    if state == "queued":
        return 0, -operation.request.seq
    return _URGENCY.get(state, 1), (operation.outcome or operation.request).seq


def _state_of(operation: Operation) -> OperationStatus:
    return "paused" if operation.question_name and operation.state == "queued" else operation.state


def _grouped(run: RunState) -> _Group:
    root = _Group("", "scope", "", is_open=False)

    def enter(outer: _Group, id: str, kind: Literal["phase", "scope"], title: str, *, is_open: bool) -> _Group:
        found = outer.members.get(id) or outer.members.setdefault(id, _Group(id, kind, title, is_open))
        assert isinstance(found, _Group)
        return found

    def phase(name: str) -> _Group:
        return enter(root, f"phase {name}", "phase", name, is_open=name == run.phase)

    around: dict[str, list[_Group]] = {}
    entries = [(seq, name) for name, seq in reversed(run.phases.items())]
    for operation in run.operations.values():
        request = operation.request
        while entries and entries[-1][0] < request.seq:
            phase(entries.pop()[1])
        if operation.is_shown:
            outer = run.operations[request.parent].request.scope if request.parent else ()
            if request.parent:
                groups = [*around[request.parent], _adopt(around[request.parent][-1], run.operations[request.parent])]
            else:
                groups = [root] if request.phase is None else [root, phase(request.phase)]
            for scope in _nesting(request.scope, len(outer)):
                id, is_open = f"{groups[-1].id} / {scope_path(scope[-1:])}", run.open_scopes[scope] > 0
                groups.append(
                    enter(groups[-1], id, "scope", scope[-1].name, is_open=is_open and request.phase == run.phase)
                )
            groups[-1].members[operation.path] = operation
            for group in groups:
                group.below.append(operation)
            if operation.children:
                around[operation.path] = groups
    for name in [*run.phases, *([] if run.state in ENDED else run.created.phases)]:
        phase(name)
    return root


def _adopt(outer: _Group, parent: Operation) -> _Group:
    """The group of an operation's children, which takes its place."""
    if not isinstance(group := outer.members[parent.path], _Group):
        group = outer.members[parent.path] = _Group(parent.path, "scope", "", is_open=False, parent=parent)
    return group


def _nesting(scope: Scope, start: int) -> list[Scope]:
    frames = enumerate(scope[start:_DEPTH_LIMIT], start + 1)
    return [scope[:end] for end, frame in frames if frame.kind != "worktree"]


@dataclass(frozen=True)
class _Painter:
    run: RunState
    now: int
    last_lines: Mapping[str, str]
    shown: Container[str]
    is_brief: bool

    def group(self, group: _Group) -> Node:
        tally, below = Counter(map(_state_of, group.below)), group.below
        state = self._group_state(group, tally)
        return Node(
            id=group.id,
            kind=group.kind,
            title=group.title,
            state=state,
            started_at=min((each.started_at for each in below if each.started_at), default=None),
            ended_at=max((each.last_event_at for each in below), default=None) if state in FINISHED else None,
            accounting=sum((attempt.spent for each in below for attempt in each.agent.attempts), Accounting()),
            children=[node for member in group.members.values() if (node := self._member(member))],
            hidden=sum(each.path not in self.shown for each in below),
            tally=dict(tally),
        )

    def _member(self, member: _Group | Operation) -> Node | None:
        if isinstance(member, Operation):
            return self._operation(member) if member.path in self.shown else None
        if member.kind == "phase":
            return self.group(member)
        if member.parent:
            return self._family(member.parent, member)
        if not any(each.path in self.shown for each in member.below):
            return None
        if len(member.members) > 1:
            return self.group(member)
        only = self._member(*member.members.values())
        return only and replace(only, trail=[member.title, *only.trail])

    def _family(self, parent: Operation, children: _Group) -> Node | None:
        if not any(each.path in self.shown for each in (parent, *children.below)):
            return None
        own, inner = self._operation(parent), self.group(children)
        accounting = own.accounting or inner.accounting
        return replace(own, children=inner.children, hidden=inner.hidden, tally=inner.tally, accounting=accounting)

    def _group_state(self, group: _Group, tally: Counter[OperationStatus]) -> OperationStatus:
        run = self.run.state
        own = ENDS_AS.get(run, "running") if group.is_open else None
        state = next((each for each in GROUP_STATES if each in tally or each == own), None)
        if state is None:  # a phase with nothing in it, which may be only planned
            return "completed" if run in ENDED or group.title in self.run.phases else "queued"
        return state if state in FINISHED else "paused" if run in HALTED else "running"

    def _operation(self, operation: Operation) -> Node:
        request, error = operation.request, operation.error and without_tool_output(operation.error)
        error = brief(error) if self.is_brief else error
        node = Node(
            id=operation.path,
            kind=cast(NodeKind, operation.shown_kind),  # other bookkeeping has no node
            title=operation.caption,
            state=_state_of(operation),
            started_at=operation.started_at,
            ended_at=operation.last_event_at if operation.state in FINISHED else None,
            worktree=operation.worktree,
            reused=operation.reused_from is not None,
            error=Failure(error.code, "") if error and request.kind == "tool" else error,
            until=operation.wait_until,
            artifacts=artifacts_of(operation),
        )
        if request.kind == "agent":
            return replace(
                node,
                accounting=operation.spent,
                agent_id=self.run.agent_id(operation),
                model=operation.model,
                role=operation.role,
                attempt=len(operation.agent.attempts) or None,
                tool_calls=[ToolCall(*call) for call in operation.agent.tools_running.items()],
                last_event_at=operation.last_event_at,
                stalled=operation.is_stalled(self.now),
                attached=operation.attached,
            )
        if operation.shown_kind == "shell":
            exited = operation.command.exited
            return replace(
                node,
                command=_command(operation),
                last_line=exited.last_line if exited else self.last_lines.get(operation.path),
                exit_code=operation.exit_code if operation.command_result else None,
            )
        if request.kind in ("checkpoint", "ask") and operation.value and (answer := _inline(operation.value)):
            return replace(node, last_line=answer[:_COMMAND_LENGTH])
        return node


def _command(shell: Operation) -> str:
    if shell.is_setup:
        return (shell.command.setup_command or shell.title)[:_COMMAND_LENGTH]
    written = _inline(shell.request.request)
    return str(written["subject"])[:_COMMAND_LENGTH] if written else shell.request.title


def _inline(payload: Payload) -> Json:
    """None if it is in a blob."""
    return msgspec.json.decode(msgspec.json.encode(payload.value))  # a live run holds it as raw JSON


def artifacts_of(operation: Operation) -> list[ArtifactKind]:
    """A tool's arguments and result are private."""
    has: dict[ArtifactKind, object] = {}
    if operation.request.kind == "agent":
        has = {
            "prompt": True,
            "systemPrompt": operation.agent.system_prompt or operation.reused_from,
            "result": operation.value,
            "transcript": operation.agent.attempts or operation.reused_from,
        }
    elif operation.request.kind == "function":
        has = {"result": operation.value}
    elif operation.shown_kind == "shell":
        has = {
            "result": operation.command_result or operation.command.partial_output or operation.state == "running",
            "command": True,
        }
    return [kind for kind, present in has.items() if present]

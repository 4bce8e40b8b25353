"""List and look up the points in a run that a user can name: a graph's stages, or a script's operations and scopes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.scope import FAN_OUTS, INTERNAL_KINDS, Scope, is_retro, lies_within, scope_path, worktree_of
from piewfd.model.operation import OutcomeEvent
from piewfd.model.state import RunState
from piewfd.views.dump.names import Names, folder_of, node_path

_NUMBERED = re.compile(r"(.*)@([0-9]{1,9})", re.DOTALL)
_MAX_LISTED = 20


class SettledPaths:
    """The set of paths of the operations that have an outcome, including all children of a reused operation."""

    def __init__(self, state: RunState) -> None:
        self._own = {path for path, operation in state.operations.items() if operation.outcome}
        self._reused = {path for path, operation in state.operations.items() if operation.reused_from}

    def __contains__(self, path: object) -> bool:
        return path in self._own or lies_within(str(path), self._reused)


@dataclass
class Point:
    """A named part of a run, at which it can be forked or diffed."""

    title: str
    """Its unique name."""
    names: set[str]
    """Its other names, which other points may share."""
    paths: list[str] = field(default_factory=list)
    """The paths of its operations."""
    end: int | None = None
    """The `seq` of the event that ends it."""
    label: str | None = None
    is_listed: bool = True
    worktree: str | None = None
    """For a stage, its worktree. A parallel stage's branches have their own."""
    fan_out: "Point | None" = None
    """For a stage in a branch, the point of the outermost parallel node."""
    folder: str | None = None
    """Its folder in a dump."""


def points_in(log: list[Event]) -> list[Point]:
    """List a run's points in the order in which they began."""
    is_graph = isinstance(log[0], events.RunCreated) and log[0].language == "dot"
    return _graph_points(log) if is_graph else _script_points(log)


def find(points: list[Point], wanted: str, *, ended: bool, otherwise: str = "") -> Point:
    """Return the last point with that name, or the Nth for `NAME@N`. A bare `@N` counts all listed points.

    With `ended`, only a point that has ended matches. The error lists the choices, and `otherwise` as an alternative.
    """
    eligible = [point for point in points if point.end or not ended]
    name, number = wanted, None
    if not _matching(wanted, points) and (numbered := _NUMBERED.fullmatch(wanted)):
        name, number = numbered[1], int(numbered[2])
    matches = _matching(name, points) if name or not number else [point for point in eligible if point.is_listed]
    chosen = matches if number is None else matches[number - 1 : number]
    if found := [point for point in chosen if point.end or not ended]:
        return found[-1]
    if chosen:
        problem = f"The run has not finished {chosen[-1].title}."
    else:
        names = {each for point in eligible for each in (point.title, *point.names)}
        near = [] if matches else get_close_matches(name[:200], names, n=1)
        problem = f"The run has no {wanted[:200]!r}." + "".join(f" Did you mean {each}?" for each in near)
    listed = matches if matches and not chosen else eligible
    raise WorkflowError(Code.INVALID_METADATA, f"{problem} {choices(listed, otherwise)}")


def choices(points: list[Point], otherwise: str) -> str:
    """Format the points as a list of valid choices, for an error message."""
    lines = [f"  {each.title}  {each.label or ''}".rstrip() for each in points if each.is_listed]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED // 2 : -_MAX_LISTED // 2] = [f"  … and {len(lines) - _MAX_LISTED} more"]
    if not lines:
        return f"Give {otherwise}." if otherwise else "It has no nodes or operations to choose from yet."
    return "\n".join([f"Give {otherwise}, or one of these:" if otherwise else "Give one of these:", *lines])


def _matching(name: str, points: list[Point]) -> list[Point]:
    folders = (name.rstrip("/"), f"nodes/{name.rstrip('/')}")
    return (
        [each for each in points if each.title == name]
        or [each for each in points if name in each.names]
        or [each for each in points if each.folder in folders]
    )


def _graph_points(log: Iterable[Event]) -> list[Point]:
    points, current, dump_names = list[Point](), dict[Scope, Point](), Names()
    for event in log:
        match event:
            case events.StageStarted(scope=scope):
                folder = folder_of(dump_names.of_stage(scope), event.visit)
                if event.handler == "exit":
                    continue
                name, kinds = "/".join(node_path(scope)), [frame.kind for frame in scope]
                current[scope] = Point(f"{name}@{event.visit}", {name}, worktree=worktree_of(scope), folder=folder)
                if "parallel" in kinds:
                    current[scope].fan_out = current[scope[: kinds.index("parallel")]]
                points.append(current[scope])
            case events.OperationRequested():
                for scope in _prefixes(event.scope):
                    if scope in current:
                        current[scope].paths.append(event.path)
            case events.EdgeSelected():
                current.pop(event.scope).end = event.seq
    return points


def _script_points(log: Iterable[Event]) -> list[Point]:
    points, ends = dict[str, Point](), dict[str, int]()
    dump_names, visits, fan_outs = Names(), Counter[str](), dict[Scope, Point]()

    def next_folder(node: str) -> str:
        visits[node] += 1
        return folder_of(node, visits[node])

    for event in log:
        if isinstance(event, events.ScopeEntered) and event.scope[-1].kind in FAN_OUTS:
            folder = next_folder(dump_names.of_fan_out(event.scope))
            points[f"/{folder}"] = fan_outs[event.scope] = Point(folder, set(), is_listed=False, folder=folder)
        elif isinstance(event, events.OperationRequested) and not is_retro(event.scope):
            for fan_out in filter(None, map(fan_outs.get, _prefixes(event.scope))):
                fan_out.paths.append(event.path)
            titles = [scope_path(scope) for scope in _prefixes(event.scope)]
            if worktree := worktree_of(event.scope):  # `@NAME` names a worktree, however deeply it is nested.
                titles.append(f"@{worktree}")
            for title in titles:
                points.setdefault(title, Point(title, {title}, is_listed=False)).paths.append(event.path)
            if event.kind not in INTERNAL_KINDS:
                names = {event.title, *filter(None, [event.label, event.turn.handle if event.turn else None])}
                folder = next_folder(dump_names.of_operation(event))
                points[event.path] = Point(event.path, names, [event.path], label=event.title, folder=folder)
        elif isinstance(event, OutcomeEvent | events.OperationCancelled):
            ends[event.path] = event.seq
    for point in points.values():
        if point.paths and all(path in ends for path in point.paths):
            point.end = max(ends[path] for path in point.paths)
    return list(points.values())


def _prefixes(scope: Scope) -> list[Scope]:
    return [scope[:end] for end in range(1, len(scope) + 1)]

"""The files in a visit's folder."""

import base64
from collections.abc import Iterator

from piewf_protocol.base import Json
from piewf_protocol.events import Payload
from piewfd.model.operation import Operation
from piewfd.views.diff.patches import logged_patch
from piewfd.views.dump import shapes
from piewfd.views.dump.names import kept_path
from piewfd.views.dump.values import File, Values, json_file
from piewfd.views.dump.visit import Visit

_TOO_LARGE = b"# A patch of over 10 MB belongs here. It is on the run's branch, but not in its log.\n"


def files_of_visit(visit: Visit, values: Values) -> Iterator[File]:
    return (File(f"{visit.folder}/{name}", content) for name, content in _files(visit, values))


def _files(visit: Visit, values: Values) -> Iterator[File]:
    if visit.main and visit.main.request.kind == "agent":
        yield from of_agent(visit, visit.main, values)
    elif visit.main and visit.main.request.kind == "shell":
        is_agent = visit.stage and visit.stage.mode == "cli"
        yield from _of_command_line_agent(visit, visit.main, values) if is_agent else _of_command(visit.main, values)
    patches = (logged_patch(values.json(change)) for change in visit.changes)
    if patch := b"".join(_TOO_LARGE if each is None else each for each in patches):
        yield File("diff.patch", patch)
    artifacts = {path: content for each in visit.work for path, content in each.effects.artifacts.items()}
    for path, content in artifacts.items():
        yield File(f"artifacts/{kept_path(path)}", base64.b64decode(values.json(content)))
    if ending := visit.ending:
        status, at = shapes.STATUSES[ending.status], shapes.timestamp(ending.at)
        yield json_file("status.json", shapes.NodeStatus(status, visit.notes, visit.failure_reason, at))
        if visit.branches is not None:
            yield json_file("parallel_results.json", visit.branches)


def of_agent(visit: Visit, agent: Operation, values: Values) -> Iterator[File]:
    yield File("prompt.md", values.json(agent.request.request)["subject"].encode())
    yield json_file(
        "provider_used.json", shapes.ProviderUsed((visit.stage and visit.stage.mode) or "agent", *visit.model)
    )
    if agent.value:
        yield File("response.md", values.text(agent.value))


def _of_command_line_agent(visit: Visit, command: Operation, values: Values) -> Iterator[File]:
    request = values.json(command.request.request)
    yield File("prompt.md", request["options"]["input"].encode())
    yield json_file("provider_used.json", shapes.ProviderUsed("cli", *visit.model, request["subject"]))
    if printed := command.value or command.command.partial_output:
        yield from _streams("cli_", values.json(printed))
    if reply := _reply(visit):
        yield File("response.md", values.text(reply))


def _reply(visit: Visit) -> Payload | None:
    return visit.ending.updates.get(f"response.{visit.ending.scope[-1].name}") if visit.ending else None


def _of_command(command: Operation, values: Values) -> Iterator[File]:
    request = values.json(command.request.request)
    options, is_python = request["options"], request["options"].get("language") == "python"
    invocation = shapes.ScriptInvocation(
        request["subject"], "python" if is_python else "shell", options.get("timeoutMs")
    )
    yield json_file("script_invocation.json", invocation)
    if printed := command.value or command.command.partial_output:
        result = values.json(printed)
        yield from _streams("", result)
        timing = shapes.ScriptTiming(command.effects.ran_ms, result.get("exitCode"), command.command.timed_out)
        yield json_file("script_timing.json", timing)


def _streams(prefix: str, result: dict[str, Json]) -> Iterator[File]:
    return (File(f"{prefix}{name}.log", result[name].encode()) for name in ("stdout", "stderr"))

"""Gathers what an attempt action needs. That is a menu item which an extension adds to an agent."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from piewf_protocol import host
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller, read_context
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.agents import RecordBuilder, agent_named


class ActionTarget(NamedTuple):
    catalog: PiCatalog
    project: host.Project
    records: host.AttemptRecords


async def action_target(
    asked: StoredRun, name: str, get_caller: Callable[[], Awaitable[Caller]], supervisor: Supervisor
) -> ActionTarget | None:
    """Return the agent's records and the Pi that runs its actions, or None if the run has no extensions."""
    operation = agent_named(asked.state, name)
    run = await supervisor.open(operation.reused_from) if operation.reused_from else asked  # It ran the agent.
    operation = run.state.operations.get(operation.path, operation)
    if not (asked.state.config.extended and operation.agent.attempts and operation.agent.prepared):
        return None
    resolver = await _resolver(asked.state, await get_caller(), supervisor)
    if not (await resolver.snapshot()).registered.attempt_actions:
        return None
    return ActionTarget(PiCatalog.of(resolver.catalog), await resolver.project(), await _records(run, operation))


async def _resolver(state: RunState, caller: Caller, supervisor: Supervisor) -> AgentConfigResolver:
    """Return a live run's resolver, whose host has the sessions, or else one that loads the extensions afresh."""
    if live := supervisor.live.get(state.run_id):
        return live.resources.resolver
    if caller.cwd != state.created.cwd:  # The caller's trust applies to another folder.
        caller = dataclasses.replace(caller, cwd=state.created.cwd, trusted=None)
    choices = caller.choices(state.config.choices)
    if not state.config.trusted:
        choices = msgspec.structs.replace(choices, trusted=False)
    return (await read_context(caller, choices, supervisor.services, has_agents=True)).resolver


async def _records(run: StoredRun, operation: Operation) -> host.AttemptRecords:
    state, journal = run.state, run.journal
    prompt = msgspec.json.decode(await journal.unpack(operation.request.request))["subject"]
    texts = {"prompt": prompt}
    if operation.agent.system_prompt:
        texts["systemPrompt"] = msgspec.json.decode(await journal.unpack(operation.agent.system_prompt))
    recorder = RecordBuilder(state, run.directory, await _tools(run))
    attempts = recorder.of_attempts(operation)
    if state.created.subagent:
        return host.AttemptRecords(state.run_id, operation.path, recorder.of_subagent(operation), attempts[-1])
    whole = {**recorder.of_agent(operation), **texts, "attemptDetails": attempts}
    return host.AttemptRecords(state.run_id, operation.path, whole, attempts[-1], recorder.of_run())


async def _tools(run: StoredRun) -> dict[str, list[str]]:
    """Return each agent's tools. Agents with equal resources share one blob, which is read once."""
    tools: dict[str, list[str]] = {}
    read: dict[str, list[str]] = {}
    for operation in list(run.state.operations.values()):
        if operation.agent.prepared:
            resources = operation.agent.prepared.resources
            if (key := resources.blob or operation.path) not in read:
                read[key] = (await run.journal.read(resources, AgentResources)).tools
            tools[operation.path] = read[key]
    return tools

"""What an extension's attempt actions are given: an agent's records, and the Pi that is to run them."""

import dataclasses
from typing import NamedTuple

import msgspec

from piewf_protocol import host
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.context import read_context
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.agents.lookup import agent_named
from piewfd.views.agents.records import Recorder


class Attempted(NamedTuple):
    agent: Operation
    run: StoredRun
    """The one that has its attempts, which may be earlier than the one that was asked about."""


class Target(NamedTuple):
    resolver: AgentConfigResolver
    project: host.Project
    records: host.AttemptRecords


async def attempted(asked: StoredRun, name: str, supervisor: Supervisor) -> Attempted | None:
    """None if there can be no actions, which takes no Pi to tell of a run without extensions."""
    agent = agent_named(asked.state, name)
    run = await supervisor.open(agent.reused_from) if agent.reused_from else asked
    agent = run.state.operations.get(agent.path, agent)
    return (
        Attempted(agent, run) if asked.state.config.extended and agent.agent.attempts and agent.agent.prepared else None
    )


async def target_of(found: Attempted, asked: StoredRun, caller: Caller, supervisor: Supervisor) -> Target | None:
    resolver = await _resolver(asked.state, caller, supervisor)
    if not (await resolver.survey()).registered.attempt_actions:
        return None
    return Target(resolver, await resolver.project(), await _records(found.run, found.agent))


async def _resolver(state: RunState, caller: Caller, supervisor: Supervisor) -> AgentConfigResolver:
    """A live run's own, whose host has the sessions. Otherwise the extensions are read as they are now."""
    if live := supervisor.live.get(state.run_id):
        return live.resolver
    if caller.cwd != state.created.cwd:  # its trust is another folder's
        caller = dataclasses.replace(caller, cwd=state.created.cwd, trusted=None)
    choices = caller.choices(state.config.choices)
    if not state.config.trusted:
        choices = msgspec.structs.replace(choices, trusted=False)
    return (await read_context(caller, choices, supervisor.services, has_agents=True)).resolver


async def _records(run: StoredRun, agent: Operation) -> host.AttemptRecords:
    state, journal = run.state, run.journal
    prompt = msgspec.json.decode(await journal.unpack(agent.request.request))["subject"]
    texts = {"prompt": prompt}
    if agent.agent.system_prompt:
        texts["systemPrompt"] = msgspec.json.decode(await journal.unpack(agent.agent.system_prompt))
    recorder = Recorder(state, run.directory, await _tools(run))
    attempts = recorder.of_attempts(agent)
    if state.created.subagent:
        return host.AttemptRecords(state.run_id, agent.path, recorder.of_subagent(agent), attempts[-1])
    whole = {**recorder.of_agent(agent), **texts, "attemptDetails": attempts}
    return host.AttemptRecords(state.run_id, agent.path, whole, attempts[-1], recorder.of_run())


async def _tools(run: StoredRun) -> dict[str, list[str]]:
    """Agents that are equipped alike share one blob, which is read once."""
    tools: dict[str, list[str]] = {}
    read: dict[str, list[str]] = {}
    for agent in list(run.state.operations.values()):
        if agent.agent.prepared:
            key = agent.agent.prepared.resources.blob or agent.path
            if key not in read:
                read[key] = msgspec.json.decode(
                    await run.journal.unpack(agent.agent.prepared.resources), type=AgentResources
                ).tools
            tools[agent.path] = read[key]
    return tools

"""What an extension's attempt actions are given: an agent's records, and the Pi that is to run them."""

import dataclasses
from typing import NamedTuple

import msgspec

from piewf_protocol import host
from piewfd.operations.agent.preparation.equipment import Equipment
from piewfd.operations.agent.preparation.outfitter import Outfitter
from piewfd.runs.archive.record import Record
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.context import read_context
from piewfd.runs.supervisor import Supervisor
from piewfd.views.agents.lookup import agent_named
from piewfd.views.agents.records import Recorder
from piewfd.views.operation import Operation
from piewfd.views.state import State


class Attempted(NamedTuple):
    agent: Operation
    run: Record
    """The one that has its attempts, which may be earlier than the one that was asked about."""


class Target(NamedTuple):
    outfitter: Outfitter
    project: host.Project
    records: host.AttemptRecords


async def attempted(asked: Record, name: str, supervisor: Supervisor) -> Attempted | None:
    """None if there can be no actions, which takes no Pi to tell of a run without extensions."""
    agent = agent_named(asked.state, name)
    run = await supervisor.open(agent.reused_from) if agent.reused_from else asked
    agent = run.state.operations.get(agent.path, agent)
    return Attempted(agent, run) if asked.state.footing.extended and agent.attempts and agent.prepared else None


async def target_of(found: Attempted, asked: Record, caller: Caller, supervisor: Supervisor) -> Target | None:
    outfitter = await _outfitter(asked.state, caller, supervisor)
    if not (await outfitter.survey()).registered.attempt_actions:
        return None
    return Target(outfitter, await outfitter.project(), await _records(found.run, found.agent))


async def _outfitter(state: State, caller: Caller, supervisor: Supervisor) -> Outfitter:
    """A live run's own, whose host has the sessions. Otherwise the extensions are read as they are now."""
    if live := supervisor.live.get(state.run_id):
        return live.outfitter
    if caller.cwd != state.created.cwd:  # its trust is another folder's
        caller = dataclasses.replace(caller, cwd=state.created.cwd, trusted=None)
    choices = caller.choices(state.footing.choices)
    if not state.footing.trusted:
        choices = msgspec.structs.replace(choices, trusted=False)
    return (await read_context(caller, choices, supervisor.services, has_agents=True)).outfitter


async def _records(run: Record, agent: Operation) -> host.AttemptRecords:
    state, journal = run.state, run.journal
    prompt = msgspec.json.decode(await journal.unpack(agent.request.request))["subject"]
    texts = {"prompt": prompt}
    if agent.system_prompt:
        texts["systemPrompt"] = msgspec.json.decode(await journal.unpack(agent.system_prompt))
    recorder = Recorder(state, run.directory, await _tools(run))
    attempts = recorder.of_attempts(agent)
    if state.created.subagent:
        return host.AttemptRecords(state.run_id, agent.path, recorder.of_subagent(agent), attempts[-1])
    whole = {**recorder.of_agent(agent), **texts, "attemptDetails": attempts}
    return host.AttemptRecords(state.run_id, agent.path, whole, attempts[-1], recorder.of_run())


async def _tools(run: Record) -> dict[str, list[str]]:
    """Agents that are equipped alike share one blob, which is read once."""
    tools: dict[str, list[str]] = {}
    read: dict[str, list[str]] = {}
    for agent in list(run.state.operations.values()):
        if agent.prepared:
            key = agent.prepared.equipment.blob or agent.path
            if key not in read:
                read[key] = msgspec.json.decode(
                    await run.journal.unpack(agent.prepared.equipment), type=Equipment
                ).tools
            tools[agent.path] = read[key]
    return tools

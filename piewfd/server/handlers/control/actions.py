"""`action.*`: what extensions have registered for an agent's latest attempt. It runs in an agent host."""

import dataclasses
from typing import NamedTuple

import msgspec

from piewf_protocol import host
from piewf_protocol.actions import OfferedActions
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import AnswerDialog, CancelAction, Context, ListActions, RunAction
from piewf_protocol.results import Taken
from piewf_protocol.session import ShowDialog
from piewfd.operations.agent.host.exchange import HostLost
from piewfd.operations.agent.preparation.equipment import Equipment
from piewfd.operations.agent.preparation.outfitter import Outfitter
from piewfd.runs.archive.record import Record
from piewfd.runs.launch.context import read_context
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer, RunningAction
from piewfd.views.agents.lookup import agent_named
from piewfd.views.agents.records import Recorder
from piewfd.views.operation import Operation


class _Target(NamedTuple):
    outfitter: Outfitter
    project: host.Project
    records: host.AttemptRecords


async def list_actions(request: ListActions, peer: Peer, supervisor: Supervisor) -> OfferedActions:
    if not (target := await _target(request, peer, supervisor)):
        return OfferedActions()
    return (await target.outfitter.catalog.ask(host.Offer(target.project, target.records), host.Offered)).offered


async def run_action(request: RunAction, peer: Peer, supervisor: Supervisor) -> None:
    if request.key in peer.actions:
        raise WorkflowError(Code.INVALID_REQUEST, "An action with that `key` is running. Give each a key of its own.")
    running = peer.actions[request.key] = RunningAction()
    try:
        with peer.patience(), running.scope:
            return await _run(request, running, peer, supervisor)
    except HostLost as lost:
        raise WorkflowError(Code.AGENT_FAILED, f"The action was cut off, and may be half done. {lost}") from None
    finally:
        del peer.actions[request.key]
    raise WorkflowError(Code.CANCELLED, "The action was cancelled.")


async def answer(request: AnswerDialog, peer: Peer, supervisor: Supervisor) -> Taken:
    running = peer.actions.get(request.key)
    if exchange := running and running.exchange:
        exchange.send(host.Answer(request.dialog, request.value))
    return Taken(bool(exchange))


async def cancel(request: CancelAction, peer: Peer, supervisor: Supervisor) -> Taken:
    if running := peer.actions.get(request.key):
        running.scope.cancel()
    return Taken(bool(running))


async def _run(request: RunAction, running: RunningAction, peer: Peer, supervisor: Supervisor) -> None:
    if not (target := await _target(request, peer, supervisor)):
        raise WorkflowError(Code.INVALID_STATE, "The agent has no actions. `action.list` gives those that apply.")
    order = host.Act(target.project, target.records, request.action)
    async with target.outfitter.catalog.host() as pi, pi.exchange(order) as running.exchange:
        while isinstance(report := await running.exchange.receive(), host.Asked):
            await peer.notify(ShowDialog.method, [ShowDialog(request.key, report.dialog)])
    if isinstance(report, host.Failed):
        raise WorkflowError.of(report.failure)


async def _target(request: ListActions | RunAction, peer: Peer, supervisor: Supervisor) -> _Target | None:
    """None if there can be no actions, which takes no Pi to tell of a run without extensions."""
    asked = await supervisor.open(request.run_id)
    require_owner(asked.state, request.context)
    agent = agent_named(asked.state, request.agent)
    run = await supervisor.open(agent.reused_from) if agent.reused_from else asked  # the one that has the attempts
    agent = run.state.operations.get(agent.path, agent)
    if not asked.state.footing.extended or not agent.attempts or not agent.prepared:
        return None
    outfitter = await _outfitter(asked, request.context, peer, supervisor)
    if not (await outfitter.survey()).registered.attempt_actions:
        return None
    return _Target(outfitter, await outfitter.project(), await _records(run, agent))


async def _outfitter(run: Record, context: Context, peer: Peer, supervisor: Supervisor) -> Outfitter:
    """A live run's own, whose host has the sessions. Otherwise the extensions are read as they are now."""
    state, caller = run.state, await peer.caller(context)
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

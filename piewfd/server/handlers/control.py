"""Handlers of the methods that control a run or one of its agents."""

import os
from contextlib import suppress

from msgspec.structs import replace

from piewf_protocol import agents, events, host, methods
from piewf_protocol.actions import OfferedActions
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.results import Accepted, AgentStatus, Deletion, Dropped, Responded, RunResult, Stopped
from piewf_protocol.session import ShowDialog
from piewf_protocol.settings import Retention
from piewf_protocol.states import ENDED, INACTIVE, RUN_TRANSITIONS
from piewf_protocol.terminal import Attached, Pane, Waiting
from piewfd.engine import resume as resumption
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.attach import is_active, require_attachable, session_copy
from piewfd.engine.attempt_actions import ActionTarget, action_target
from piewfd.engine.deletion import Deleter
from piewfd.engine.live.dropping import Dropper
from piewfd.engine.live.run import Run
from piewfd.engine.retry.draft import latest_of
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.process import in_terminal
from piewfd.model.operation import Operation
from piewfd.operations import question
from piewfd.operations.agent.terminal import panes
from piewfd.operations.agent.terminal.requests import AttachRequest
from piewfd.operations.remote.dispatch import is_remote
from piewfd.operations.remote.wire import not_remote
from piewfd.server.handlers.guards import open_owned_run, require_owner, state_error
from piewfd.server.peer import Peer, RunningAction
from piewfd.system.clock import now
from piewfd.views.agents import agent_named
from piewfd.views.status.run import agent_status
from piewfd.views.worktrees import worktrees_named


async def pause(request: methods.Pause, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Ask a run to start no more operations. Pausing a paused run does nothing."""
    async with supervisor.lock_run(request.run_id) as run:
        require_owner(run.state, request.context)
        if "pausing" in RUN_TRANSITIONS[run.state.state]:
            await supervisor.append_events(run, events.RunMoved(state="pausing"))
        elif run.state.state not in ("pausing", "paused"):
            raise state_error(run.state, Code.INVALID_STATE, ", so there is nothing to pause")
        result = RunResult(run.state.run_id, run.state.state)
        await run.journal.require_durable()
        return result


async def stop(request: methods.Stop, peer: Peer, supervisor: Supervisor) -> Stopped:
    """Stop a run and wait until it has ended. An unknown or ended run is reported in the result, not as an error."""
    try:
        async with supervisor.lock_run(request.run_id) as run:
            require_owner(run.state, request.context, "stop")
            if was_active := run.state.state not in ENDED:
                await supervisor.stop(run)
    except WorkflowError as error:
        if error.code != Code.RUN_NOT_FOUND:
            raise
        return Stopped(request.run_id, "unknown", stopped=False, reason="unknown_run", message=error.failure.message)
    await supervisor.wait_until_inactive(run)
    if was_active and run.state.worktrees:
        with suppress(WorkflowError, OSError):  # it is stopped all the same, and `drop` reports the cause
            dropper = Dropper(run, os.environ, supervisor, supervisor.services)
            await dropper.drop_scratch()
            await dropper.drop_finished()
    if was_active and run.state.state == "stopped":
        return Stopped(run.state.run_id, "stopped", stopped=True)
    return Stopped(run.state.run_id, run.state.state, stopped=False, reason="already_terminal")


async def respond(request: methods.Respond, peer: Peer, supervisor: Supervisor) -> Responded:
    """Answer a checkpoint, a question or a budget proposal. If the run has ended, name its unfinished retry."""
    responded = await _respond(request, peer, supervisor)
    if not responded.accepted and (run := await supervisor.open(request.run_id)).state.state in ENDED:
        latest = (await latest_of(run, supervisor)).state
        return replace(responded, retry_run_id=None if latest.state in ENDED else latest.run_id)
    return responded


async def _respond(request: methods.Respond, peer: Peer, supervisor: Supervisor) -> Responded:
    async with supervisor.lock_run(request.run_id) as run:
        require_owner(run.state, request.context)
        supervisor.services.sessions.claim(run.state, peer.session_sink)
        if request.proposal_id is not None:
            return await _decide_proposal(request, run, peer, supervisor)
        if request.name is None:
            raise WorkflowError(Code.INVALID_METADATA, "Give the `name` of a checkpoint, or a `proposalId`.")
        if (asked := run.state.questions.get(request.name)) is None:
            return Responded(False, "not_pending", request.approved, "checkpoint")
        await supervisor.append_events(run, question.answer(run.state, asked, request.approved, request.text))
        return Responded(True, "checkpoint_answered", request.approved, "checkpoint")


async def _decide_proposal(request: methods.Respond, run: StoredRun, peer: Peer, supervisor: Supervisor) -> Responded:
    """Approve or reject a proposal to raise the run's budget."""
    state, proposal = run.state, run.state.budget.proposal
    if request.approved is None:
        raise WorkflowError(Code.INVALID_METADATA, "A budget proposal is either approved or rejected.")
    if proposal is None or proposal.proposal_id != request.proposal_id:
        return Responded(False, state.state, False, "proposal_not_pending")
    if request.approved:
        await resumption.approve(proposal, run, await peer.caller(request.context), supervisor)
    else:
        await supervisor.append_events(run, events.BudgetRejected(proposal_id=proposal.proposal_id))
    return Responded(True, state.state, request.approved, "approved" if request.approved else "rejected")


async def delete(request: methods.Delete, peer: Peer, supervisor: Supervisor) -> Deletion:
    caller, found = await peer.caller(request.context), await supervisor.archive.find(request.run_id)
    if caller.session_id:
        require_owner((await supervisor.open(request.run_id)).state, request.context)
    await Deleter(supervisor, caller.env, force=request.force).delete(found)
    return Deletion(found.summary.run_id, found.summary.workflow_name, deleted=True)


async def drop(request: methods.Drop, peer: Peer, supervisor: Supervisor) -> list[Dropped]:
    """Drop some or all of an ended run's worktrees.

    One that is kept is reported in the result, not as an error. One that was gone already is left out.
    """
    caller, run = await peer.caller(request.context), await supervisor.open(request.run_id)
    state = run.state
    require_owner(state, request.context, "drop")
    if state.state not in ENDED:
        raise WorkflowError(
            Code.INVALID_STATE, f"The run is {state.state}. End it first: piewfctl stop {state.short_id}"
        )
    await supervisor.wait_until_inactive(run)
    chosen = worktrees_named(
        state, request.worktrees or [name for name, each in state.worktrees.items() if not each.scratch]
    )
    gone = {each.name for each in chosen if each.dropped}  # A crash may have left something of these to remove.
    dropper = Dropper(run, caller.env, supervisor, supervisor.services)
    await dropper.drop_scratch()
    verdicts = await dropper.drop((each.name for each in chosen), force=request.force)
    return [
        Dropped(name, not each.reasons, each.explain(state, name), [] if each.users else each.losses)
        for name, each in verdicts.items()
        if each.reasons or name not in gone
    ]


async def cleanup(request: methods.Cleanup, peer: Peer, supervisor: Supervisor) -> list[Deletion]:
    """Delete the old, ended runs of the caller's folder."""
    caller = await peer.caller(request.context)
    deleter = Deleter(supervisor, caller.env, dry_run=request.dry_run)
    return await deleter.prune(caller.cwd, Retention(older_than_days=request.older_than_days))


async def steer(request: methods.Steer, peer: Peer, supervisor: Supervisor) -> AgentStatus:
    """Record a message that an unfinished, local agent reads before its next turn."""
    if (run := await supervisor.open(request.run_id)).state.created.subagent:
        with peer.cancel_on_disconnect():  # A subagent's run is listed before its script has called its agent.
            await run.journal.progress.wait_for(lambda: "agent" in run.state.counts or run.state.state in INACTIVE)
    async with supervisor.lock_run(request.run_id) as run:
        require_owner(run.state, request.context)
        agent = agent_named(run.state, request.agent)
        runs_remotely = await is_remote(agent, run.state, run.journal)  # Nothing may be awaited after the next check.
        if refusal := agent.steering_refusal:
            raise WorkflowError(Code.AGENT_FAILED, f"The message was not sent, because the agent {refusal}.")
        if runs_remotely:
            raise not_remote("Steering", "Use `piewfctl restart` or `piewfctl stop`", is_launch=False)
        await supervisor.append_events(run, events.AgentSteered(path=agent.path, text=request.text))
        return agent_status(run.state, agent, run.directory, now())


async def restart(request: methods.Restart, peer: Peer, supervisor: Supervisor) -> AgentStatus:
    """Make a running agent abandon its current turn and continue from its last finished one."""
    async with supervisor.lock_run(request.run_id) as run:
        require_owner(run.state, request.context)
        agent = agent_named(run.state, request.agent)
        if agent.state != "running":
            raise WorkflowError(Code.AGENT_FAILED, f"The agent is {agent.state}. Only a running one can be restarted.")
        await supervisor.append_events(run, events.AgentRestarted(path=agent.path))
        return agent_status(run.state, agent, run.directory, now())


async def attach(request: methods.Attach, peer: Peer, supervisor: Supervisor) -> Attached:
    """Hand an active agent to the client's terminal until it is released, or return a copy of its session."""
    env = (await peer.caller(request.context)).env
    record, agent, run = await _find_attachable(request, supervisor)
    id, title = record.state.agent_id(agent), agent.caption
    if run and is_active(record.state, agent):
        attachment = AttachRequest(env, supervisor.services.daemon_paths.runtime)
        with peer.cancel_on_disconnect(), run.attach_requests.registered(agent.path, attachment):
            await _relay_attachment(attachment, record, agent, peer, id)
        if attachment.scope:
            return Attached(id, title, attachment.released, attachment.error)
    copy = await session_copy(record, agent, in_terminal(run.env if run else env, env), supervisor)
    return Attached(id, title, copy=copy)


async def attach_in_pane(request: methods.AttachInPane, peer: Peer, supervisor: Supervisor) -> Pane:
    """Open a tmux or Herdr pane that attaches to the agent."""
    env = (await peer.caller(request.context)).env
    record, agent, _ = await _find_attachable(request, supervisor)
    return await panes.open_beside(env, record.state, agent)


async def _find_attachable(
    request: methods.Attach | methods.AttachInPane, supervisor: Supervisor
) -> tuple[StoredRun, Operation, Run | None]:
    record = await open_owned_run(request.run_id, request.context, supervisor, Code.RUN_NOT_FOUND)
    agent, run = agent_named(record.state, request.agent), supervisor.live.get(record.state.run_id)
    await require_attachable(record, agent, supervisor)
    return record, agent, run


async def _relay_attachment(
    attachment: AttachRequest, record: StoredRun, agent: Operation, peer: Peer, id: str
) -> None:
    """Tell the client what it waits for and which Pi to open, until the agent is released or ends."""

    def is_over() -> bool:
        return attachment.released is not None or not is_active(record.state, agent)

    def has_new_children() -> bool:
        return not attachment.scope and not agent.agent.awaited <= reported

    async def send_waiting() -> None:
        reported.update(agent.agent.awaited)
        children = [child.caption for child in agent.children if child.path in agent.agent.awaited]
        await peer.notify(Waiting.method, [Waiting(id, agent.caption, agent.state == "queued", children)])

    reported: set[str] = set()
    await send_waiting()
    while not is_over():
        if has_new_children():
            await send_waiting()
        if pi := attachment.to_open:
            attachment.to_open = None
            await peer.notify(pi.method, [pi])
        await record.journal.progress.wait_for(lambda: attachment.to_open or has_new_children() or is_over())
    await record.journal.require_durable()


async def list_actions(request: methods.ListActions, peer: Peer, supervisor: Supervisor) -> OfferedActions:
    """List the actions that extensions offer for an agent's latest attempt."""
    if not (target := await _action_target(request, peer, supervisor)):
        return OfferedActions()
    return (await target.catalog.ask(host.ListActions(target.project, target.records), host.ActionsListed)).offered


async def run_action(request: methods.RunAction, peer: Peer, supervisor: Supervisor) -> None:
    """Run an extension's action in an agent host, and forward its dialogs to the client."""
    if request.key in peer.actions:
        raise WorkflowError(Code.INVALID_REQUEST, "An action with that `key` is running. Give each a key of its own.")
    running = peer.actions[request.key] = RunningAction()
    try:
        with peer.cancel_on_disconnect(), running.scope:
            return await _run_in_host(request, running, peer, supervisor)
    except HostLost as lost:
        raise WorkflowError(Code.AGENT_FAILED, f"The action was interrupted, and may be half done. {lost}") from None
    finally:
        del peer.actions[request.key]
    raise WorkflowError(Code.CANCELLED, "The action was cancelled.")


async def answer_dialog(request: methods.AnswerDialog, peer: Peer, supervisor: Supervisor) -> Accepted:
    """Pass the user's answer to the running action that opened a dialog."""
    running = peer.actions.get(request.key)
    if exchange := running and running.exchange:
        exchange.send(host.AnswerDialog(request.dialog, request.value))
    return Accepted(bool(exchange))


async def cancel_action(request: methods.CancelAction, peer: Peer, supervisor: Supervisor) -> Accepted:
    if running := peer.actions.get(request.key):
        running.scope.cancel()
    return Accepted(bool(running))


async def _run_in_host(request: methods.RunAction, running: RunningAction, peer: Peer, supervisor: Supervisor) -> None:
    if not (target := await _action_target(request, peer, supervisor)):
        raise WorkflowError(Code.INVALID_STATE, "The agent has no actions. `action.list` returns those that apply.")
    host_request = host.RunAction(target.project, target.records, request.action)
    async with target.catalog.host() as pi, pi.exchange(host_request) as running.exchange:
        while isinstance(response := await running.exchange.receive(), host.DialogOpened):
            await peer.notify(ShowDialog.method, [ShowDialog(request.key, response.dialog)])
    if isinstance(response, agents.Failed):
        raise WorkflowError.of(response.failure)


async def _action_target(
    request: methods.ListActions | methods.RunAction, peer: Peer, supervisor: Supervisor
) -> ActionTarget | None:
    run = await open_owned_run(request.run_id, request.context, supervisor, Code.RUN_NOT_FOUND)
    return await action_target(run, request.agent, lambda: peer.caller(request.context), supervisor)

"""Decides whether a terminal may attach to an agent, and prepares a read-only copy of an inactive agent's session."""

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewf_protocol.states import INACTIVE
from piewf_protocol.terminal import Copy
from piewf_protocol.transport import LOCAL
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.engine.trust import catalog_anew, rediscover
from piewfd.harnesses.preparation.resources import AgentResources, after_setup
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.agent.terminal.panes import title_of
from piewfd.operations.remote.dispatch import is_remote
from piewfd.operations.remote.wire import not_remote
from piewfd.views.agents.transcript import end_of


def is_active(run: RunState, agent: Operation) -> bool:
    """Tell whether an agent is running or queued in an active run."""
    return run.state not in INACTIVE and agent.path in run.unsettled and agent.state != "paused"


async def require_attachable(record: StoredRun, agent: Operation, supervisor: Supervisor) -> None:
    """Raise an error that says why a terminal cannot attach to the agent, if there is a reason."""
    supervisor.services.harness.require("attach")
    if (run := supervisor.live.get(record.state.run_id)) and run.visits.get(agent.path):
        raise WorkflowError(
            Code.INVALID_STATE, f"Another terminal has agent {agent.number}, or waits for it. Quit there first."
        )
    if is_active(record.state, agent) and await is_remote(agent, record.state, record.journal):
        raise not_remote(
            "Attaching", "Follow its transcript with `piewfctl inspect`, or attach once it has ended", is_launch=False
        )
    set_up = agent.agent.attempts[-1].set_up if agent.agent.attempts else None
    if set_up and set_up.transport != LOCAL and is_active(record.state, agent):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {agent.number} runs on the transport {set_up.transport}, which no terminal can show. "
            "`piewfctl steer` reaches it.",
        )


async def session_copy(record: StoredRun, agent: Operation, env: Environment, supervisor: Supervisor) -> Copy:
    """Return the session file of an agent's last attempt, and the command that shows a copy of it."""
    if agent.reused_from:
        source = await supervisor.open(agent.reused_from)
        return await session_copy(source, source.state.operations[agent.path], env, supervisor)
    run, journal, progress, harness = record.state, record.journal, agent.agent, supervisor.services.harness
    attempt = progress.attempts[-1] if progress.attempts else None
    if not (progress.prepared and attempt and await anyio.Path(journal.directory, attempt.transcript).exists()):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {agent.number} is {agent.state}, and has no session to open. See: piewfctl status {run.short_id}",
        )
    resources, trusted = await journal.read(progress.prepared.resources, AgentResources), run.config.relies_on_trust
    if attempt.set_up:
        resources = after_setup(attempt.set_up, resources)
    if found := await rediscover(run.config, catalog_anew(run, harness, env)):
        trusted = found.trusted and not found.unasked
        extensions = [each for each in resources.extensions if each in found.extensions]
        resources = msgspec.structs.replace(resources, extensions=extensions)
    worktree = run.worktrees.get(agent.worktree or "")
    cwd = worktree.cwd if worktree and await anyio.Path(worktree.cwd).is_dir() else run.created.cwd
    command = await harness.viewer(resources, cwd, env, title_of(run.run_id, agent), trusted=trusted)
    prompt = msgspec.json.decode(await journal.unpack(progress.system_prompt)) if progress.system_prompt else None
    transcript = journal.directory / attempt.transcript
    length = await anyio.to_thread.run_sync(lambda: end_of(attempt.section, transcript.read_bytes()))
    return Copy(command, str(transcript), prompt, length or None)

"""Decides whether a terminal may attach to an agent, and prepares a read-only copy of an inactive agent's session."""

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewf_protocol.states import INACTIVE
from piewf_protocol.terminal import Copy
from piewf_protocol.transport import LOCAL
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import catalog_for, rediscover
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.preparation.resources import AgentResources, after_setup
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.agent.terminal.panes import title_of
from piewfd.operations.remote.dispatch import is_remote
from piewfd.operations.remote.wire import not_remote
from piewfd.views.agents import end_of


def is_active(run: RunState, operation: Operation) -> bool:
    """Tell whether an agent is running or queued in an active run."""
    return run.state not in INACTIVE and operation.path in run.unsettled and operation.state != "paused"


async def require_attachable(record: StoredRun, operation: Operation, supervisor: Supervisor) -> None:
    """Raise an error that says why a terminal cannot attach to the agent, if there is a reason."""
    supervisor.services.harness.require("attach")
    if (run := supervisor.live.get(record.state.run_id)) and run.attach_requests.get(operation.path):
        raise WorkflowError(
            Code.INVALID_STATE, f"Another terminal has agent {operation.number}, or waits for it. Quit there first."
        )
    if is_active(record.state, operation) and await is_remote(operation, record.state, record.journal):
        raise not_remote(
            "Attaching", "Follow its transcript with `piewfctl inspect`, or attach once it has ended", is_launch=False
        )
    transport = operation.agent.attempts[-1].transport if operation.agent.attempts else LOCAL
    if transport != LOCAL and is_active(record.state, operation):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {operation.number} runs on the transport {transport}, which no terminal can show. "
            "`piewfctl steer` reaches it.",
        )


async def session_copy(record: StoredRun, operation: Operation, env: Environment, supervisor: Supervisor) -> Copy:
    """Return the session file of an agent's last attempt, and the command that shows a copy of it."""
    if operation.reused_from:
        source = await supervisor.open(operation.reused_from)
        return await session_copy(source, source.state.operations[operation.path], env, supervisor)
    run, journal, progress, harness = record.state, record.journal, operation.agent, supervisor.services.harness
    attempt = progress.attempts[-1] if progress.attempts else None
    if not (progress.prepared and attempt and await anyio.Path(journal.directory, attempt.transcript).exists()):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {operation.number} is {operation.state}, and has no session to open. "
            f"See: piewfctl status {run.short_id}",
        )
    resources, trusted = await journal.read(progress.prepared.resources, AgentResources), run.config.relies_on_trust
    if attempt.set_up:
        resources = after_setup(attempt.set_up, resources)
    if found := await rediscover(run.config, catalog_for(run, harness, env)):
        trusted = found.trusted and not found.trusted_by_default
        extensions = [each for each in resources.extensions if each in found.extensions]
        resources = msgspec.structs.replace(resources, extensions=extensions)
    worktree = run.worktrees.get(operation.worktree or "")
    cwd = worktree.cwd if worktree and await anyio.Path(worktree.cwd).is_dir() else run.created.cwd
    command = await harness.viewer(resources, cwd, env, title_of(run.run_id, operation), trusted=trusted)
    prompt = msgspec.json.decode(await journal.unpack(progress.system_prompt)) if progress.system_prompt else None
    transcript = journal.directory / attempt.transcript
    length = await anyio.to_thread.run_sync(lambda: end_of(attempt.section, transcript.read_bytes()))
    return Copy(command, str(transcript), prompt, length or None)

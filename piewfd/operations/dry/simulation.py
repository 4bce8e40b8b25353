"""Gives an operation a likely outcome without doing it. Its options are judged as they would be in a real run."""

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import AgentPrepared, ShellExited, ShellStarted
from piewf_protocol.host import BUNDLED
from piewfd.harnesses.options import AgentOptions, agent_options
from piewfd.harnesses.preparation import preparers
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.operations import waits
from piewfd.operations.dry.samples import sample
from piewfd.operations.job import Job
from piewfd.operations.shell.options import shell_options
from piewfd.operations.tool import tool_call
from piewfd.operations.worktree.options import worktree_options
from piewfd.settings import models
from piewfd.system.clock import now
from piewfd.workspaces.names import branch_prefix, slug

_MOST_OPERATIONS = 100_000  # no budget and no changing answer would end a loop
_NO_EQUIPMENT = AgentResources([], [], [], [])


async def is_simulated(job: Job, resolver: AgentConfigResolver) -> bool:
    """A saved script or a bundled function does nothing but ask for operations. Another's body could do anything."""
    is_dry = job.site.state.created.dry_run
    if is_dry and job.operation.request.kind == "function":
        return not (job.is_saved_script or (await resolver.function(job.subject)).file.startswith(BUNDLED))
    return is_dry


async def simulate(job: Job, resolver: AgentConfigResolver) -> Json:
    state, request = job.site.state, job.operation.request
    if len(state.operations) > _MOST_OPERATIONS:
        raise WorkflowError(
            Code.SCRIPT_ERROR,
            f"A dry run stops at {_MOST_OPERATIONS:,} operations. Its answers never change, so bound any loop that "
            "waits for one.",
        )
    async with job.site.admission.slot(job.operation):
        match request.kind:
            case "agent":
                return await _agent(job, resolver)
            case "shell":
                return _shell(job)
            case "function":
                job.site.warn(f"The function {job.subject} is not run, so any agents of its own are not counted.")
                return await anyio.to_thread.run_sync(sample, (await resolver.function(job.subject)).output)
            case "tool":
                return f"[Simulated] Result of {tool_call(job).name}"
            case "worktree":
                worktree_options(job.options)
                return {"path": state.created.cwd, "branch": f"{branch_prefix(state.run_id)}/{slug(job.subject)}"}
            case "commit":
                return {"elapsedMs": 0}
            case "report":
                return []
            case "wait":
                return now()
            case "random":
                return await waits.draw()
            case "checkpoint" | "ask":
                raise AssertionError("a question is posed, and answers itself")
            case kind:
                raise AssertionError(kind)


async def _agent(job: Job, resolver: AgentConfigResolver) -> Json:
    options, journal = agent_options(job.options), job.site.journal
    model, thinking = await _model(job, options, resolver)
    resources = journal.pack(_NO_EQUIPMENT)
    journal.append(AgentPrepared(path=job.path, model=model, thinking=thinking, resources=resources))
    await journal.durable()  # where a real agent does, so that a dry run costs the engine what a real one would
    if options.schema is not None:
        return await anyio.to_thread.run_sync(sample, options.schema)
    nodes = [frame.name for frame in job.operation.request.scope if frame.kind == "node"]
    return f"[Simulated] Response for stage: {nodes[-1]}" if nodes else f"[Simulated] Response {job.operation.number}"


async def _model(job: Job, options: AgentOptions, resolver: AgentConfigResolver) -> tuple[str, str]:
    """The one that a real run would use or, where Pi or the credentials are missing, as it is named."""
    wanted, config = options.model, resolver.config
    if job.site.state.created.has_agents:
        hooks = preparers.due((await resolver.survey()).registered, job.options)
        configuration = await resolver.configure(job.options, options, list(filter(preparers.is_bundled, hooks)))
        try:
            return await resolver.model(job.options, configuration)
        except WorkflowError as error:
            if error.code != Code.UNKNOWN_MODEL:
                raise
            wanted = configuration.model
    name, thinking = models.follow(wanted or config.model or "default", config.settings.model_aliases)
    return name, thinking or "off"


def _shell(job: Job) -> Json:
    shell_options(job.options, job.operation.request.scope)
    job.site.journal.append(ShellStarted(path=job.path, cwd=job.site.state.created.cwd))
    job.site.journal.append(ShellExited(path=job.path, exit_code=0))
    return {"exitCode": 0, "stdout": "", "stderr": ""}

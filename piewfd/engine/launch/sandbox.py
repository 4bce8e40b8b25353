"""What will confine a run's commands and agents. What was asked for is had, or the launch is refused."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Sandbox
from piewf_protocol.graph import CompiledGraph, Configuration
from piewfd.engine.launch.context import WOULD_REFUSE, LaunchContext
from piewfd.engine.launch.submission import Submission


def sandbox_for(submission: Submission, compiled: CompiledGraph | None) -> Sandbox:
    configuration = compiled.configuration if compiled else Configuration()
    network = configuration.network if submission.network is None else submission.network
    provider = submission.sandbox or configuration.sandbox or "local"
    if provider == "local" and network:
        return Sandbox()
    if provider == "bubblewrap":
        return Sandbox("bubblewrap", network)
    if provider == "local":
        message = "Only bubblewrap can turn the network off. Add `--sandbox bubblewrap`, or allow it with `--network`."
    else:
        message = (
            f'piewfd has no sandbox {provider!r}. Choose "bubblewrap", which confines the run to its workspace, or '
            '"local", which does not: set `run.sandbox.provider`, or pass `--sandbox`.'
        )
    raise WorkflowError(Code.CONFIG_ERROR, message)


def warn_of_sandbox(submission: Submission, compiled: CompiledGraph | None, context: LaunchContext) -> None:
    """For `check` and dry runs, which need none."""
    try:
        if not submission.is_retry:
            sandbox_for(submission, compiled)
    except WorkflowError as error:
        context.warn(f"{WOULD_REFUSE}{error.failure.message}")

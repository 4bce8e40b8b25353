"""What will confine a run's commands and agents."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Sandbox
from piewf_protocol.graph import Blueprint


def sandbox_for(blueprint: Blueprint | None, *, is_dry: bool) -> Sandbox:
    if blueprint is None:
        return Sandbox()
    configuration = blueprint.configuration
    if configuration.sandbox not in (None, "local") and not is_dry:
        message = f'piewfd has no sandbox {configuration.sandbox!r}. Set `run.sandbox.provider` to "local".'
        raise WorkflowError(Code.CONFIG_ERROR, message)
    return Sandbox(env=configuration.env, withholds_secrets=True)

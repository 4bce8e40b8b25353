"""What will confine a run's commands and agents. What was asked for is had, or the launch is refused."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Sandbox
from piewf_protocol.graph import Blueprint, Configuration
from piewf_protocol.methods import Launch


def sandbox_for(request: Launch, blueprint: Blueprint | None, *, is_dry: bool) -> Sandbox:
    configuration = blueprint.configuration if blueprint else Configuration()
    env, withholds_secrets = configuration.env, blueprint is not None
    network = configuration.network if request.network is None else request.network
    provider = request.sandbox or configuration.sandbox or "local"
    if is_dry or (provider == "local" and network):
        return Sandbox("local", True, env, withholds_secrets)
    if provider == "bubblewrap":
        return Sandbox("bubblewrap", network, env, withholds_secrets)
    if provider == "local":
        message = "Only bubblewrap can turn the network off. Add `--sandbox bubblewrap`, or allow it with `--network`."
    else:
        message = (
            f'piewfd has no sandbox {provider!r}. Choose "bubblewrap", which confines the run to its workspace, or '
            '"local", which does not: set `run.sandbox.provider`, or pass `--sandbox`.'
        )
    raise WorkflowError(Code.CONFIG_ERROR, message)


def is_looser(kept: Sandbox, blueprint: Blueprint | None) -> bool:
    """Than what a graph asks for."""
    asked = blueprint.configuration if blueprint else Configuration()
    return (kept.provider == "local" and asked.sandbox not in (None, "local")) or (kept.network and not asked.network)

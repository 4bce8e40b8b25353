"""Which operations go to workers, and what cannot work there."""

from collections.abc import Iterable

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationRequested
from piewf_protocol.host import SPAWN_TOOL
from piewfd.harnesses.options import agent_options
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.job import Job
from piewfd.operations.shell.options import ShellOptions, shell_options
from piewfd.settings.options import misuse
from piewfd.store.journal import Journal

_ENV_LIMIT = 1024 * 1024  # Temporal refuses an input of twice that


def queue_of(job: Job) -> str | None:
    return _queue(job.operation.request, job.options, job.site.state)


async def is_remote(operation: Operation, run: RunState, journal: Journal) -> bool:
    options = msgspec.json.decode(await journal.unpack(operation.request.request))["options"]
    return _queue(operation.request, options, run) is not None


def _queue(request: OperationRequested, options: dict[str, Json], run: RunState) -> str | None:
    if request.kind not in ("agent", "shell") or request.policy.local:
        return None
    return options.get("on") or run.created.config.choices.on


def refuse_if_unfit(job: Job) -> None:
    request = job.operation.request
    if request.kind == "agent":
        refuse_children(agent_options(job.options).tools)
        if job.site.state.parent_agent(request):
            raise not_remote("A child agent", "Start it from the script")
    else:
        refuse_command(shell_options(job.options, request.scope))


def refuse_command(options: ShellOptions) -> None:
    if options.keep_alive:
        raise not_remote("`keepAlive`", "Start the server and its client in one command")
    if len(msgspec.json.encode(options.env)) > _ENV_LIMIT:
        raise misuse("shell", "a remote command's `env` is limited to 1 MB, so put the rest in a file")


def refuse_children(tools: Iterable[str]) -> None:
    if SPAWN_TOOL in tools:
        raise not_remote(f"Starting child agents, with the tool `{SPAWN_TOOL}`,", "Start them from the script")


def not_remote(what: str, advice: str, *, is_launch: bool = True) -> WorkflowError:
    otherwise = ", or run it on this machine, without `on`" * is_launch
    return WorkflowError(Code.NOT_REMOTE, f"{what} does not work on a remote worker. {advice}{otherwise}.")

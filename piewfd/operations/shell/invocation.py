"""From a shell operation's options to the process that is started."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL

import anyio

from piewfd.operations.job import Job
from piewfd.operations.shell.options import ShellOptions
from piewfd.operations.shell.variables import by_reference, filled, values_in

_INTERPRETERS = {"sh": ["/bin/sh", "-c", "--"], "bash": ["bash", "-c", "--"], "python": ["python3", "-c"]}
_CREDENTIAL = ("_API_KEY", "_SECRET", "_TOKEN", "_PASSWORD", "_CREDENTIAL")


@dataclass(frozen=True)
class Invocation:
    arguments: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    stdin: int


@asynccontextmanager
async def invocation(job: Job, command: str, options: ShellOptions) -> AsyncIterator[Invocation]:
    launcher, own = job.site.env, options.env
    if options.templated:
        command, carriers = by_reference(command, launcher)
        own = carriers | {name: filled(text, launcher) for name, text in own.items()}
    credentials, stdin = options.credentials if options.sandboxed else launcher, DEVNULL
    env = environment(job, own, credentials, leaves_sandbox=job.site.confinement.is_on and not options.sandboxed)
    bwrap = await job.site.confinement.of_work(job.worktree) if options.sandboxed else None
    async with AsyncExitStack() as stack:
        if options.input is not None:
            file = await stack.enter_async_context(anyio.NamedTemporaryFile(prefix="piewf-"))
            await file.write(options.input.encode())
            await file.seek(0)
            stdin = file.wrapped.fileno()
            if options.input_variable:
                env[options.input_variable] = name = str(file.wrapped.name)
                bwrap = bwrap and bwrap.granting("read", Path(name))
        arguments = [*_INTERPRETERS[options.language], command]
        if bwrap:
            arguments, env = bwrap.around(arguments, job.cwd, env)
        yield Invocation(arguments, env, stdin)


def environment(
    job: Job, own: Mapping[str, str] = {}, credentials: Collection[str] = (), *, leaves_sandbox: bool = False
) -> dict[str, str]:
    """Of a command, or of all an agent's. It gets those `credentials` even if such are withheld."""
    sandbox = job.site.state.created.sandbox
    given = {**{name: filled(text, job.site.env) for name, text in sandbox.env.items()}, **own}

    def is_withheld(name: str) -> bool:
        return sandbox.withholds_secrets and name.upper().endswith(_CREDENTIAL) and name not in credentials

    env = job.environment(given, leaves_sandbox=leaves_sandbox)
    return {name: text for name, text in env.items() if name in given or not is_withheld(name)}


def templated_values(job: Job, command: str, options: ShellOptions) -> dict[str, str]:
    """What a templated command is given of the launcher's variables, and so must not be heard to repeat."""
    texts = [command, *options.env.values(), *job.site.state.created.sandbox.env.values()] if options.templated else []
    return values_in("\n".join(texts), job.site.env)

"""Handles `shell(command, options)`, and runs other operations' commands, with a timeout and a limit on output.

A nonzero exit is a result. Only a command that could not finish is a failure.
"""

import errno
import signal
from contextlib import suppress
from typing import Literal, NamedTuple

import anyio
import msgspec

from piewf_protocol.base import VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import ShellAborted, ShellExited, ShellStarted, WorktreeLocation
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler
from piewfd.operations.remote.wire import ENV_LIMIT, not_remote
from piewfd.operations.shell.invocation import CommandOptions, ShellOptions, invoke, values_in
from piewfd.settings.options import bad_option, read_options
from piewfd.system.capture import Output
from piewfd.system.secrets import redact_output

_KEPT = 8 * 1024  # from each end of a stream that was cut
_QUOTED = 200  # the bytes of output that an error quotes
_QUOTED_LINES = 3
_SIGNALLED = (None, *(128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)))
_SHUTDOWN_SECONDS = 0.5


class ShellRequest(NamedTuple):
    command: str
    options: CommandOptions


class ShellHandler(Handler[ShellRequest, OperationContext]):
    """Runs a command, and returns `{exitCode, stdout, stderr}`."""

    may_run_remotely = logs_start = True

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> ShellRequest:
        read_options("shell", options, ShellOptions)  # This refuses the options that leave the sandbox.
        return ShellRequest(subject, command_options(options))

    def check_remote(self) -> None:
        require_fit_for_worker(self.request.options)

    async def start(self) -> None:
        require_fit_for_sandbox(self.request.options, self.context.sandbox.settings.provider)

    async def run(self) -> Json:
        exited = self.context.operation.command.exited
        if exited and exited.result:  # a crash came between its exit and the commit of its files
            return msgspec.Raw(await self.context.unpack(exited.result))
        return await run_logged(self.context, *self.request)

    async def simulate(self) -> Json:
        self.context.emit(ShellStarted(path=self.context.path, cwd=self.context.launch_folder))
        self.context.emit(ShellExited(path=self.context.path, exit_code=0))
        return self.placeholder(None)

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return {"exitCode": 0, "stdout": "", "stderr": ""}


def command_options(options: dict[str, Json]) -> CommandOptions:
    """Validate a command's options, allowing even those that a script may not give."""
    parsed = read_options("shell", options, CommandOptions)
    for name, value in parsed.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise bad_option("shell", f"the variable {name!r} in `env` needs a name without `=`, and can hold no NUL")
    return parsed


def require_fit_for_worker(options: CommandOptions) -> None:
    """Refuse the options that do not work on a remote worker."""
    if options.keep_alive:
        raise not_remote("`keepAlive`", "Start the server and its client in one command")
    if len(msgspec.json.encode(options.env)) > ENV_LIMIT:
        raise bad_option("shell", "a remote command's `env` is limited to 1 MB, so put the rest in a file")


def require_fit_for_sandbox(options: CommandOptions, provider: str | None) -> None:
    """Refuse the options that do not work in that sandbox."""
    if options.keep_alive and provider == "bubblewrap":
        raise bad_option(
            "shell",
            "`keepAlive` does not work in the bubblewrap sandbox, where a command's processes end with it. "
            "Start the server and its client in one command, or launch with `--sandbox local`",
        )


async def run_logged(context: OperationContext, command: str, options: CommandOptions) -> dict[str, Json]:
    """Run a command for an operation, show its output live, and log its start and its exit. It reuses nothing."""
    operation = context.operation
    context.show_output(output := Output())
    try:
        result = await _run(context, command, options, output)
    finally:
        context.show_output(None)
    is_logged_next = operation.request.kind == "shell" and not operation.worktree  # The result is then the outcome.
    kept = None if is_logged_next else context.pack(result)
    context.emit(ShellExited(path=context.path, exit_code=result["exitCode"], result=kept, last_line=output.last_line))
    return result


async def _run(context: OperationContext, command: str, options: CommandOptions, output: Output) -> dict[str, Json]:
    request = context.operation.request
    context.emit(
        ShellStarted(
            path=context.path,
            cwd=context.cwd,
            again=context.operation.starts > 0,
            keep_alive=options.keep_alive or request.policy.keep_alive,
            command=None if request.kind == "shell" else command,
        )
    )
    await context.flush()

    try:
        exit_code = await _spawn(context, command, options, output)
    except anyio.get_cancelled_exc_class():
        _log_aborted(context, "cancelled", output)
        raise
    except TimeoutError:
        _log_aborted(context, "timeout", output)
        await context.end_processes()
        raise WorkflowError(
            Code.SHELL_FAILED,
            f"`{context.operation.title}` timed out after {options.timeout_ms} ms. "
            f"Raise its `timeoutMs`, or make it quicker.{_last_line(output)}",
        ) from None
    result = _result(exit_code, output)
    if output.overflowed or len(msgspec.json.encode(result)) > VALUE_LIMIT:
        _log_aborted(context, "output", output)
        await context.end_processes()
        raise WorkflowError(
            Code.RPC_LIMIT_EXCEEDED,
            f"`{context.operation.title}` printed over 10 MB, as JSON counts it. "
            f"Send its output to a file, or through `tail`.\n{_first_and_last_lines(output)}",
        )
    if exit_code in _SIGNALLED:
        # At a logout or a reboot everything is signalled at once. Our own signal gets time to cancel this.
        await anyio.sleep(_SHUTDOWN_SECONDS)
    return result


async def run_unlogged(context: OperationContext, command: str, options: CommandOptions) -> dict[str, Json]:
    """Run a command without logging it, as part of another operation's work."""
    output = Output()
    with suppress(TimeoutError):
        return _result(await _spawn(context, command, options, output), output)
    raise WorkflowError(Code.SHELL_FAILED, f"It timed out after {options.timeout_ms} ms.")


def _result(exit_code: int | None, output: Output) -> dict[str, Json]:
    return {"exitCode": exit_code, "stdout": _text(output.stdout), "stderr": _text(output.stderr)}


async def _spawn(context: OperationContext, command: str, options: CommandOptions, output: Output) -> int | None:
    if "\0" in command:
        raise WorkflowError(Code.SHELL_FAILED, "A command cannot hold a NUL character.")
    templates = [command, *options.env.values(), *context.sandbox.settings.env.values()] if options.templated else []
    secrets = output.secrets = values_in("\n".join(templates), context.env)
    try:
        return await invoke(context, command, options, output)
    except TimeoutError:
        raise
    except OSError as error:
        named = f" ({error.filename})" if error.filename and str(error.filename) != context.cwd else ""
        advice = " Pass long text in a file." if error.errno == errno.E2BIG else ""
        raise WorkflowError(
            Code.SHELL_FAILED, f"The command could not start in {context.cwd}: {error.strerror}{named}.{advice}"
        ) from None
    finally:
        if secrets:
            output.stdout[:] = redact_output(bytes(output.stdout), secrets)
            output.stderr[:] = redact_output(bytes(output.stderr), secrets)
            output.tail = redact_output(output.tail, secrets)


def _log_aborted(context: OperationContext, reason: Literal["timeout", "output", "cancelled"], output: Output) -> None:
    so_far = context.pack({"stdout": _ends(output.stdout), "stderr": _ends(output.stderr)})
    context.emit(ShellAborted(path=context.path, reason=reason, output=so_far))


def _text(printed: bytearray) -> str:
    return printed.decode(errors="replace")


def _ends(printed: bytearray) -> str:
    left_out = len(printed) - 2 * _KEPT
    if left_out <= 0:
        return _text(printed)
    return f"{_text(printed[:_KEPT])}\n[{left_out} bytes left out]\n{_text(printed[-_KEPT:])}"


def _last_line(output: Output) -> str:
    lines = _text((output.stderr or output.stdout)[-_QUOTED:]).strip().splitlines()
    return f" Its last line was: {lines[-1]}" if lines else ""


def _first_and_last_lines(output: Output) -> str:
    printed = max(output.stdout, output.stderr, key=len)
    first = _text(printed[:_QUOTED]).splitlines()[:_QUOTED_LINES]
    last = _text(printed[-_QUOTED:]).splitlines()[-_QUOTED_LINES:]
    return "\n".join(["Its first lines, and the last before the cut:", *first, "…", *last])

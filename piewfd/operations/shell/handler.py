"""Handles `shell(command, options)`. A nonzero exit is a result; only a command that could not finish is a failure."""

from typing import NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import ShellExited, ShellStarted, WorktreeLocation
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler
from piewfd.operations.remote.wire import ENV_LIMIT, not_remote
from piewfd.operations.shell.command import run_logged
from piewfd.operations.shell.invocation import CommandOptions, ShellOptions
from piewfd.settings.options import bad_option, read_options


class ShellRequest(NamedTuple):
    command: str
    options: CommandOptions


class ShellHandler(Handler[ShellRequest, OperationContext]):
    """Runs a command, and returns `{exitCode, stdout, stderr}`."""

    may_run_remotely = True

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> ShellRequest:
        read_options("shell", options, ShellOptions)  # which refuses those that could leave the sandbox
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

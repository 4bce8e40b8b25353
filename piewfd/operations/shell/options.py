"""The options of `shell()`, and of a graph's commands."""

from typing import Literal

from piewf_protocol.base import Json, Message, Queue
from piewf_protocol.scope import Scope, is_of_graph
from piewfd.settings.options import Milliseconds, Text, misuse, read_options


class _ScriptOptions(Message, frozen=True, forbid_unknown_fields=True):
    timeout_ms: Milliseconds | None = None
    env: dict[str, str] = {}
    label: Text | None = None
    phase: Text | None = None
    on: Queue | None = None
    keep_alive: bool = False


class ShellOptions(_ScriptOptions, frozen=True):
    """The rest are for graphs alone, since some would be a way round the sandbox."""

    label: str | None = None
    language: Literal["sh", "bash", "python"] = "sh"
    input: str | None = None
    input_variable: str | None = None
    """One that names a file with the input in it."""
    templated: bool = False
    """Whether `{{ env.NAME }}` in the command and in `env` stands for the launcher's variable."""
    credentials: list[str] = []
    """Variables that it gets even if such are withheld."""
    sandboxed: bool = True


def shell_options(options: dict[str, Json], scope: Scope = ()) -> ShellOptions:
    if not is_of_graph(scope):
        read_options("shell", options, _ScriptOptions)
    read = read_options("shell", options, ShellOptions)
    for name, value in read.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise misuse("shell", f"the variable {name!r} in `env` needs a name without `=`, and can hold no NUL")
    return read


def refuse_keep_alive_in(sandbox: str | None, options: ShellOptions) -> None:
    if options.keep_alive and sandbox == "bubblewrap":
        raise misuse(
            "shell",
            "`keepAlive` does not work in the bubblewrap sandbox, where a command's processes end with it. "
            "Start the server and its client in one command, or launch with `--sandbox local`",
        )

"""Starts a command's process, with the arguments, variables and input that its options call for.

In a templated command, the value of `{{ env.NAME }}` may be secret, so it never enters the command's source.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL
from tempfile import NamedTemporaryFile
from typing import IO, Literal

import anyio

from piewf_protocol.base import VALUE_LIMIT, Message, QueueName
from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.context import OperationContext
from piewfd.settings.options import Milliseconds, Text, seconds
from piewfd.system.capture import Output, capture, with_descriptors
from piewfd.system.processes import PROCESS_TAG
from piewfd.workspaces.git import without_repository_variables

_INTERPRETERS = {"sh": ["/bin/sh", "-c", "--"], "bash": ["bash", "-c", "--"], "python": ["python3", "-c"]}
_CREDENTIAL_SUFFIXES = ("_API_KEY", "_SECRET", "_TOKEN", "_PASSWORD", "_CREDENTIAL")


class ShellOptions(Message, frozen=True, forbid_unknown_fields=True):
    """The options that a script may give `shell()`."""

    timeout_ms: Milliseconds | None = None
    env: dict[str, str] = {}
    label: Text | None = None
    phase: Text | None = None
    on: QueueName | None = None
    keep_alive: bool = False


class CommandOptions(ShellOptions, frozen=True):
    """All the options of a command. Those added here are not for scripts, since some lead out of the sandbox."""

    label: str | None = None
    language: Literal["sh", "bash", "python"] = "sh"
    input: str | None = None
    input_variable: str | None = None
    """A variable to set to the name of a file that holds `input`."""
    templated: bool = False
    """Whether `{{ env.NAME }}` in the command and in `env` stands for the launcher's variable."""
    credentials: list[str] = []
    """Variables that it gets even if the run withholds credentials."""
    sandboxed: bool = True


async def invoke(context: OperationContext, command: str, options: CommandOptions, output: Output) -> int | None:
    """Run a command's process, inside the run's sandbox if it has one, and return its exit code.

    Raise `TimeoutError` if it exceeds its `timeoutMs`, which does not count a wait for file descriptors.
    """
    launcher, own = context.env, options.env
    if options.templated:
        command, references = by_reference(command, launcher)
        own = references | {name: filled(text, launcher) for name, text in own.items()}
    credentials, stdin = options.credentials if options.sandboxed else launcher, DEVNULL
    env = environment(context, own, credentials, leaves_sandbox=context.sandbox.is_on and not options.sandboxed)
    bwrap = await context.sandbox.of_work(context.worktree) if options.sandboxed else None
    with ExitStack() as stack:
        if options.input is not None:
            file = stack.enter_context(await with_descriptors(_temporary_file, output))
            await anyio.to_thread.run_sync(file.write, options.input.encode())
            file.seek(0)
            stdin = file.fileno()
            if options.input_variable:
                env[options.input_variable] = name = file.name
                bwrap = bwrap and bwrap.with_access("read", Path(name))
        arguments = [*_INTERPRETERS[options.language], command]
        if bwrap:
            arguments, env = bwrap.wrap(arguments, context.cwd, env)
        timeout = seconds(options.timeout_ms)
        return await capture(
            arguments, output, cwd=context.cwd, env=env, limit=VALUE_LIMIT, stdin=stdin, seconds=timeout
        )


def _temporary_file() -> IO[bytes]:
    Path(os.devnull).open().close()  # Out of descriptors, `tempfile` would say that it finds no usable folder.
    return NamedTemporaryFile(prefix="piewf-")


def environment(
    context: OperationContext,
    own: Mapping[str, str] = {},
    credentials: Collection[str] = (),
    *,
    leaves_sandbox: bool = False,
) -> dict[str, str]:
    """Return the variables of a command, or of all an agent's commands.

    It gets the named `credentials` even if the run withholds them. One that `leaves_sandbox` does not get the
    worktree's PATH, since confined commands can write programs there.
    """
    settings = context.sandbox.settings
    given = {**{name: filled(text, context.env) for name, text in settings.env.items()}, **own}

    def is_withheld(name: str) -> bool:
        return settings.withholds_secrets and name.upper().endswith(_CREDENTIAL_SUFFIXES) and name not in credentials

    inherited = without_repository_variables(context.env) if leaves_sandbox else context.inherited_env()
    env = unattended(inherited, {"PWD": context.cwd, **given, PROCESS_TAG: context.process_tag})
    return {name: text for name, text in env.items() if name in given or not is_withheld(name)}


# The variables that keep a command from waiting for an editor, a pager or a password that nobody will type.


def _git_editor(setting: str, otherwise: str) -> str:
    """Make an editor that runs the one given by `git -c SETTING=…`, which our variable would hide.

    `otherwise` is a command that prints the editor to use when there is none.
    """
    given = f"git config --show-scope --get {setting} | sed -n 's/^command.//p' | grep ."
    return rf'sh -c "$({given} || {otherwise}) \"\$@\"" editor'


_DEFAULTS = {
    **dict.fromkeys(("EDITOR", "VISUAL"), "true"),
    "GIT_EDITOR": _git_editor("core.editor", "echo true"),
    "GIT_SEQUENCE_EDITOR": _git_editor("sequence.editor", "git var GIT_EDITOR"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}
# Programs prefer the second of each pair, so a default there would hide a call's choice of the first.
_OUTRANKED = (("EDITOR", "VISUAL"), ("VISUAL", "GIT_EDITOR"), ("PAGER", "GIT_PAGER"))


def unattended(inherited: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Merge the launcher's variables with a call's own, turning off each editor and pager that the call did not set."""
    env, chosen = dict(inherited), dict(own)
    for name in inherited:
        if name.endswith(("EDITOR", "PAGER")):
            env[name] = "cat" if name.endswith("PAGER") else "true"
    for general, preferred in _OUTRANKED:
        if general in chosen:
            chosen.setdefault(preferred, chosen[general])
    return env | _DEFAULTS | chosen


_VARIABLE = re.compile(r"\{\{ env\.(\w+) \}\}")
_PREFIX = "PIEWF_ENV_"

# These match just enough of bash's syntax to find the spans in which it expands nothing.
_IN_QUOTES = re.compile(r'\\.|\$\(|"', re.DOTALL)
_IN_CODE = re.compile(
    r"""\\. | [()"\n] | <<< | (?<![^\s;&|(])\#[^\n]*
      | \$'(?P<escaped>(?:[^'\\]|\\.)*+)' | '(?P<single>[^']*+)'
      | <<-?[ \t]*+(?P<quote>['"\\]?)(?P<delimiter>(?<=['"])[^'"\n]++|[A-Za-z_][\w.-]*+)['"]?""",
    re.VERBOSE | re.DOTALL,
)


def values_in(text: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the text refers to, or raise if one is not set."""
    names = _VARIABLE.findall(text)
    if missing := [name for name in names if name not in env]:
        message = f"The configuration uses env.{missing[0]}, which is not set. Export it, and retry the run."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    return {name: env[name] for name in names}


def filled(text: str, env: Mapping[str, str]) -> str:
    """Replace each placeholder with its value. This is for text that is not run as code."""
    values = values_in(text, env)
    return _VARIABLE.sub(lambda found: values[found[1]], text)


def by_reference(script: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Rewrite a bash script to read each value, as one word, from a variable. Return it and those variables."""
    if not (values := values_in(script, env)):
        return script, {}
    parts, done = [], 0
    for start, end, opening in _literal_spans(script):
        parts += [_with_references(script[done:start]), _with_references(script[start:end], opening)]
        done = end
    return "".join([*parts, _with_references(script[done:])]), {_PREFIX + name: value for name, value in values.items()}


def _with_references(text: str, opening: str = "") -> str:
    if opening == "<<" and (found := _VARIABLE.search(text)):
        message = f"env.{found[1]} is in a here-document that expands nothing. Take the quotes off its delimiter."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    # This form is one word alike in double quotes, outside them and in a here-document.
    reference = rf'${{{_PREFIX}\1+"${_PREFIX}\1"}}'
    return _VARIABLE.sub(f"'{reference}{opening}" if opening else reference, text)


def _literal_spans(script: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the opening token of each span in which bash expands nothing."""
    at, nesting, documents = 0, [""], list[re.Match[str]]()
    while found := (_IN_QUOTES if nesting[-1] == '"' else _IN_CODE).search(script, at):
        at, token = found.end(), found[0]
        if (nesting[-1], token) in (('"', '"'), ("(", ")")):
            nesting.pop()
        elif token in ('"', "(", "$("):
            nesting.append(token[-1])
        elif found.lastgroup in ("single", "escaped"):
            yield *found.span(found.lastgroup), "'" if found.lastgroup == "single" else "$'"
        elif found.lastgroup == "delimiter":
            documents.append(found)
        while token == "\n" and documents:
            document = documents.pop(0)
            if last := re.compile(rf"^\t*{re.escape(document['delimiter'])}$", re.MULTILINE).search(script, at):
                if document["quote"]:
                    yield at, last.start(), "<<"
                at = last.end()

"""Operations that run a nested program, including `workflow()`, which runs a saved script."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted, SavedScript
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.launch.source import read_source
from piewfd.engine.live.context import LiveContext
from piewfd.engine.program import ProgramResult, Threw
from piewfd.languages.script.saved import SavedScripts
from piewfd.operations.handler import Handler, Request


@dataclass(frozen=True)
class SpecWithScripts(ProgramSpec):
    """A program that can call saved scripts."""

    scripts: SavedScripts = field(compare=False)


class NestedProgramHandler(Handler[Request, LiveContext]):
    """Runs a program whose calls become the operation's children."""

    pool = None

    @abstractmethod
    async def run_program(self) -> Json: ...

    async def run(self) -> Json:
        context = self.context
        async with context.slot("commands"):  # Wait for a slot, then release it for the children to use.
            pass
        try:
            value = await self.run_program()
        except WorkflowError:
            await context.children.cancel()
            raise
        await context.children.cancel()  # This ends its timers, and any calls that a replay did not repeat.
        return value


def value_of(result: ProgramResult | None) -> Json:
    """Return the value that a nested program returned, or raise what it threw."""
    if isinstance(result, Threw):
        raise WorkflowError.of(result.failure)
    assert result
    return result.value


class WorkflowRequest(NamedTuple):
    target: str
    is_named: bool
    """Whether `target` is the name of a saved script, and not a path."""
    args: Json


class WorkflowHandler(NestedProgramHandler[WorkflowRequest]):
    """Runs a saved script. Its file is read once and logged, because an edit must not reach a replay."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> WorkflowRequest:
        return WorkflowRequest(subject, options["saved"] == "name", options.get("input"))

    async def simulate(self) -> Json:
        return await self.run()

    async def run_program(self) -> Json:
        context, request = self.context, self.request
        call, spec = context.operation, context.spec
        assert isinstance(spec, SpecWithScripts)
        if any(each.function.script for each in context.ancestors):
            message = f"workflow() calls cannot be nested, so a script that one runs cannot call {request.target}."
            raise WorkflowError(Code.INVALID_METADATA, message)
        script = call.function.script or await context.earlier_script() or await _read(context, spec.scripts, request)
        context.emit(FunctionStarted(path=call.path, script=None if call.function.script else script))
        source, args = await context.read(script.source, str), msgspec.json.encode(request.args)
        open_script = partial(
            spec.scripts.workers.open, source, args, script.functions, script.dialect, call.budget_before, call.path
        )
        try:
            return value_of(await context.program_runner().run(open_script))
        except WorkflowError as error:
            raise _naming_file(error, script.file) from None


async def _read(context: LiveContext, scripts: SavedScripts, request: WorkflowRequest) -> SavedScript:
    """Find and check the script. A path starts at the launch folder even in a worktree, which lacks ignored files."""
    file = await scripts.file_of(request.target, context.resolver) if request.is_named else request.target
    source = await read_source(None, file, context.launch_folder)
    outline = await scripts.outline(source)
    if outline.problems:
        raise _naming_file(WorkflowError.of(outline.problems[0]), file)
    assert source.path and outline.dialect
    may_call_functions = context.has_harness and outline.undefined_names
    registered = (await context.resolver.snapshot()).registered.functions if may_call_functions else []
    functions = [each.name for each in registered if each.name in outline.undefined_names]
    return SavedScript(source.path, context.pack(source.text, repeats=True), outline.dialect, functions)


def _naming_file(error: WorkflowError, file: str) -> WorkflowError:
    """Move an error's line into its message, with the file, since it is not a line of the caller's script."""
    failure = error.failure
    return WorkflowError(error.code, f"{file}:{failure.line}: {failure.message}") if failure.line else error

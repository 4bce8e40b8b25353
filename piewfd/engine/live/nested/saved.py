"""`workflow()`: runs a saved script as a function of the run, so that its operations nest and replay as any do."""

from collections import deque

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted, SavedScript
from piewfd.engine.live.losses import through_losses
from piewfd.engine.live.nested.body import BodyReplay
from piewfd.engine.live.nested.context import ParentContext
from piewfd.engine.program import Activation, Outcome, Program
from piewfd.engine.scripts.source import read_source
from piewfd.system.condition import Condition


async def run_saved(context: ParentContext, target: str, is_named: bool, args: Json) -> Json:
    call, dispatcher = context.operation, context.dispatcher
    if any(each.function.script for each in context.ancestors):
        message = f"workflow() goes one level deep, so a script that it runs cannot call {target}."
        raise WorkflowError(Code.INVALID_METADATA, message)
    # The file is read once, since an edit must not reach a replay.
    found = (
        None if call.function.script else await dispatcher.kept_script(call) or await _find(context, target, is_named)
    )
    context.emit(FunctionStarted(path=context.path, script=found))
    assert call.function.script
    try:
        value = await _play(context, target, call.function.script, args)
    except WorkflowError as error:
        await dispatcher.cancel_children(call)
        raise _located(error, call.function.script.file) from None
    await dispatcher.cancel_children(call)  # its timers
    return value


async def _find(context: ParentContext, target: str, is_named: bool) -> SavedScript:
    """A path starts at the launch folder even in a worktree, which lacks what git ignores."""
    resolver, services = context.resolver, context.services
    file = await services.saved.file_of(target, resolver) if is_named else target
    source = await read_source(None, file, context.launch_folder)
    outline = await services.workers.outline(source.text, lives_with_claude=source.lives_with_claude)
    if outline.problems:
        raise _located(WorkflowError.of(outline.problems[0]), file)
    assert source.path and outline.dialect
    has_pi = context.has_harness
    registered = (await resolver.survey()).registered.functions if has_pi and outline.undefined_names else []
    functions = [each.name for each in registered if each.name in outline.undefined_names]
    return SavedScript(source.path, context.pack(source.text, repeats=True), outline.dialect, functions)


async def _play(context: ParentContext, name: str, script: SavedScript, input: Json) -> Json:
    source = await context.read(script.source, str)
    args, call = msgspec.json.encode(input), context.operation

    async def play() -> Json:
        async with context.services.workers.open(
            source, args, script.functions, script.dialect, call.budget_before, context.path
        ) as program:
            return await BodyReplay(context, name, _Sandboxed(program), context.dispatcher).play()

    return await through_losses(play, call.children)


def _located(error: WorkflowError, file: str) -> WorkflowError:
    """The line is not one of the caller's script."""
    failure = error.failure
    return WorkflowError(error.code, f"{file}:{failure.line}: {failure.message}") if failure.line else error


class _Sandboxed:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._handed = -1
        self._outcomes: deque[tuple[int, Outcome, BudgetSnapshot]] = deque()
        self._news = Condition()

    async def listen(self) -> tuple[Activation, int]:
        self._handed += 1
        if not self._handed:
            return await self._program.start(), 0
        await self._news.wait_for(lambda: bool(self._outcomes))
        return await self._program.hand(*self._outcomes.popleft()), self._handed

    def hand(self, call: int, outcome: Outcome, reading: BudgetSnapshot) -> None:
        self._outcomes.append((call, outcome, reading))
        self._news.notify_all()

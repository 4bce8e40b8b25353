"""`workflow()`: runs a saved script as a function of the run, so that its operations nest and replay as any do."""

from collections import deque

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted, SavedScript
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.losses import through_losses
from piewfd.engine.live.nested.body import BodyReplay
from piewfd.engine.program import Activation, Outcome, Program
from piewfd.engine.scripts.source import read_source
from piewfd.engine.services import Services
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.operations.job import Job
from piewfd.system.condition import Condition


async def run_saved(job: Job, resolver: AgentConfigResolver, dispatcher: Dispatcher, services: Services) -> Json:
    journal, call = job.site.journal, job.operation
    if any(each.function.script for each in job.site.state.ancestors(call)):
        message = f"workflow() goes one level deep, so a script that it runs cannot call {job.subject}."
        raise WorkflowError(Code.INVALID_METADATA, message)
    # The file is read once, since an edit must not reach a replay.
    found = None if call.function.script else await dispatcher.kept_script(call) or await _find(job, resolver, services)
    journal.append(FunctionStarted(path=job.path, script=found))
    assert call.function.script
    try:
        value = await _play(job, call.function.script, dispatcher, services.workers)
    except WorkflowError as error:
        await dispatcher.cancel_children(call)
        raise _located(error, call.function.script.file) from None
    await dispatcher.cancel_children(call)  # its timers
    return value


async def _find(job: Job, resolver: AgentConfigResolver, services: Services) -> SavedScript:
    """A path starts at the launch folder even in a worktree, which lacks what git ignores."""
    is_named = job.options["saved"] == "name"
    file = await services.saved.file_of(job.subject, resolver) if is_named else job.subject
    source = await read_source(None, file, job.site.state.created.cwd)
    outline = await services.workers.outline(source.text, lives_with_claude=source.lives_with_claude)
    if outline.problems:
        raise _located(WorkflowError.of(outline.problems[0]), file)
    assert source.path and outline.dialect
    has_pi = job.site.state.created.has_agents
    registered = (await resolver.survey()).registered.functions if has_pi and outline.undefined_names else []
    functions = [each.name for each in registered if each.name in outline.undefined_names]
    return SavedScript(source.path, job.site.journal.pack(source.text, repeats=True), outline.dialect, functions)


async def _play(job: Job, script: SavedScript, dispatcher: Dispatcher, workers: ScriptWorkers) -> Json:
    source = await job.site.journal.read(script.source, str)
    args, call = msgspec.json.encode(job.options.get("input")), job.operation

    async def play() -> Json:
        async with workers.open(
            source, args, script.functions, script.dialect, call.budget_before, job.path
        ) as program:
            return await BodyReplay(job, _Sandboxed(program), dispatcher).play()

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

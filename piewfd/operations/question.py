"""`checkpoint()`, `ask()` and a graph's human gates. The question is logged, and its answer is its outcome."""

from typing import ClassVar

import anyio
import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationCompleted, Payload, QuestionAsked
from piewf_protocol.formats import context_text
from piewfd.model.state import RunState
from piewfd.operations.handler import Handler
from piewfd.operations.local import LocalContext
from piewfd.settings.options import Text, bad_option, read_options
from piewfd.store.journal import Journal
from piewfd.system.clock import sleep_until

_NAME_LIMIT = 200
_DETAIL_BYTES = 4 * 1024
_PREVIEW_LENGTH = 2000
_PREVIEW_LINES = 30


class QuestionRequest(Message, frozen=True):
    prompt: Text
    context: Json = None
    choices: list[Text] = []
    shorthands: dict[str, str] = {}
    freeform: bool = False
    timeout_ms: float | None = None


class AskHandler(Handler[QuestionRequest, LocalContext]):
    """Asks a person for text or a choice. The answer is null if the question's timeout passes first."""

    pool = None
    kind: ClassVar[str] = "ask"
    prompt_bytes: ClassVar[int] = 64 * 1024

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> QuestionRequest:
        question = read_options(cls.kind, options, QuestionRequest)
        if len(subject) > _NAME_LIMIT:
            raise bad_option(cls.kind, f"its name is limited to {_NAME_LIMIT} characters")
        if "\0" in subject:
            raise bad_option(cls.kind, "its name cannot hold a NUL character, since no command line could answer it")
        if len(question.prompt.encode()) > cls.prompt_bytes:
            raise bad_option(cls.kind, "the prompt is limited to 1 KB for checkpoint(), and to 64 KB for ask()")
        if len(msgspec.json.encode(question.choices)) > _DETAIL_BYTES:
            raise bad_option(cls.kind, "its choices are limited to 4 KB of JSON")
        return question

    async def run(self) -> str | None:
        """Log the question and wait. A person's answer is logged from outside, which cancels this."""
        context, name = self.context, self.context.operation.question_name
        assert name is not None
        if context.operation.outcome:  # after a recovery, the answer can come before the script asks again
            return None
        if context.open_question is None:
            fields = msgspec.structs.asdict(self.request)
            del fields["timeout_ms"]
            if preview := _preview(self.request.context):
                fields |= {"context": preview, "context_cut": True}
            context.emit(QuestionAsked(path=context.path, name=name, **fields))
        question = context.open_question
        assert question
        if question.answers_itself(self.kind, auto_approve=context.config.auto_approve, is_dry=context.is_dry_run):
            return _default_answer(self.kind, question)
        await (sleep_until(question.at + round(ms)) if (ms := self.request.timeout_ms) else anyio.sleep_forever())
        return None

    async def simulate(self) -> str | None:
        return await self.run()


class CheckpointHandler(AskHandler):
    """Asks a person to approve or reject."""

    kind = "checkpoint"
    prompt_bytes = 1024


def _preview(context: Json) -> str | None:
    """Return the start of a context as text, if it is too long for every status and notice to carry."""
    if len(msgspec.json.encode(context)) <= _DETAIL_BYTES or len(text := context_text(context)) <= _PREVIEW_LENGTH:
        return None
    return "\n".join(text[:_PREVIEW_LENGTH].split("\n")[:_PREVIEW_LINES]) + "…"


def auto_approve(state: RunState, journal: Journal, name: str) -> None:
    """Answer an open question by its default, if the run is set to approve automatically."""
    if (question := state.questions.get(name)) is None:
        return
    kind = state.operations[question.path].request.kind
    if question.answers_itself(kind, auto_approve=state.config.auto_approve, is_dry=state.created.dry_run):
        journal.append(OperationCompleted(path=question.path, value=Payload(_default_answer(kind, question))))


def _default_answer(kind: str, question: QuestionAsked) -> str:
    return "approved" if kind == "checkpoint" else next(iter(question.choices), "auto-approved")


def answer(
    state: RunState, question: QuestionAsked, approved: bool | None = None, text: str | None = None
) -> OperationCompleted:
    """Validate a person's answer to a question, and return the outcome to log for it."""

    def refuse(reason: str) -> WorkflowError:
        return WorkflowError(Code.INVALID_METADATA, f"{question.name!r} {reason}.")

    if state.operations[question.path].request.kind == "checkpoint":
        if approved is None or text is not None:
            raise refuse("is a checkpoint: approve or reject it")
        text = "approved" if approved else "rejected"
    elif text is None or approved is not None:
        choices = f", such as {', '.join(map(repr, question.choices))}" if question.choices else ""
        raise refuse(f"is a question: answer it with text (--text){choices}")
    elif text not in question.choices:
        text = question.shorthands.get(text.strip().lower(), text)
        if question.choices and text not in question.choices and not question.freeform:
            raise refuse(f"takes one of these: {', '.join(map(repr, question.choices))}")
    return OperationCompleted(path=question.path, value=Payload(text))

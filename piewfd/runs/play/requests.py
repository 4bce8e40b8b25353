"""How what a program says is written in the log."""

import re
from collections.abc import Callable

import msgspec

from piewf_protocol import events
from piewf_protocol.events import Event, OperationRequested, Payload
from piewfd.programs.program import Call, Entered, Left, Log, Nulled, Phase
from piewfd.runs.play.identity import Identity
from piewfd.views.failures.messages import discreet

_TITLE_LENGTH = 60
_LABEL_LENGTH = 200
_ESCAPE_CODE = re.compile(
    r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x7f-\x9f]*(?:\x07|\x1b\\|\x9c)"  # a control string
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[()][0-~]"
)


def requested(
    call: Call, identity: Identity, parent: str | None, phase: str | None, pack: Callable[[object], Payload]
) -> OperationRequested:
    """Its operation has yet to judge the call, so an option may hold anything."""
    options = {} if call.kind == "tool" else call.options
    if isinstance(env := options.get("env"), dict):  # the log is shown to people, and the values may be secrets
        options = {**options, "env": list(env)}
    label = _text(call.subject if call.kind in ("checkpoint", "ask") else options.get("label"))
    turn = identity.turn
    return OperationRequested(
        path=identity.path,
        kind=call.kind,
        scope=call.scope,
        frame=call.frame,
        digest=identity.digest,
        title=f"{title(label or turn.handle)} #{turn.number}" if turn else title(label or call.subject),
        label=label,
        phase=_text(options.get("phase")) or phase,
        request=pack({"subject": call.subject, "options": options}),
        parent=parent,
        turn=turn,
    )


def remark(saying: Entered | Left | Phase | Log | Nulled, speaker: str | None) -> Event:
    match saying:
        case Entered():
            return events.ScopeEntered(speaker=speaker, scope=saying.scope, frame=saying.frame, parent=saying.parent)
        case Left():
            return events.ScopeLeft(speaker=speaker, scope=saying.scope, frame=saying.frame, failed=saying.failed)
        case Phase(name):
            return events.PhaseEntered(speaker=speaker, name=name)
        case Log(message):
            return events.Logged(speaker=speaker, message=message)
        case Nulled(failure, failed_at, item):
            return events.Nulled(speaker=speaker, error=discreet(failure), failed_at=failed_at, item=item)


def noted(event: Event, pack: Callable[[object], Payload]) -> Event:
    tables = {name: getattr(event, name) for name in ("context", "updates") if hasattr(event, name)}
    packed = {name: {key: pack(each.value) for key, each in table.items()} for name, table in tables.items()}
    return msgspec.structs.replace(event, **packed)


def _text(value: object) -> str | None:
    return value[:_LABEL_LENGTH] if isinstance(value, str) and value.strip() else None


def title(text: str) -> str:
    first_line = _ESCAPE_CODE.sub("", text[:1000]).strip().partition("\n")[0].strip()
    line = "".join(character if character.isprintable() else " " for character in first_line)
    return line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…"

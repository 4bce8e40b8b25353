"""How a call is written in the log. Its operation has yet to judge it, so an option may hold anything."""

from collections.abc import Callable

from piewf_protocol.events import OperationRequested, Payload
from piewfd.programs.program import Call
from piewfd.runs.play.identity import Identity

_TITLE_LENGTH = 60
_LABEL_LENGTH = 200


def requested(
    call: Call, identity: Identity, phase: str | None, pack: Callable[[object], Payload]
) -> OperationRequested:
    options = {} if call.kind == "tool" else call.options
    if isinstance(env := options.get("env"), dict):  # the log is shown to people, and the values may be secrets
        options = {**options, "env": list(env)}
    label = _text(call.subject if call.kind in ("checkpoint", "ask") else options.get("label"))
    return OperationRequested(
        path=identity.path,
        kind=call.kind,
        scope=call.scope,
        frame=call.frame,
        digest=identity.digest,
        title=title(label or call.subject),
        label=label,
        phase=_text(options.get("phase")) or phase,
        request=pack({"subject": call.subject, "options": options}),
    )


def _text(value: object) -> str | None:
    return value[:_LABEL_LENGTH] if isinstance(value, str) and value.strip() else None


def title(text: str) -> str:
    first_line = text[:1000].strip().partition("\n")[0].strip()
    line = "".join(character if character.isprintable() else " " for character in first_line)
    return line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…"

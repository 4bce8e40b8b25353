"""A report is the page, with the answers to all that it could ask about one run."""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.results import Diff
from piewf_protocol.timeline import Picture, Timeline
from piewf_protocol.tree import Artifact
from piewfd.server.web.concealment import Concealer
from piewfd.server.web.document import document
from piewfd.system.files import replace_file

Answer = Artifact | Diff | Picture | Failure
Question = tuple[str, str | None]
"""A kind of artifact, `diff` or `picture`; and the operation or node that it is of, unless it is the run's."""

_COMMAND_LENGTH = 16 * 1024
_TEXT_LENGTH = 1024 * 1024


def write_report(
    output: Path, timeline: Timeline, answers: Mapping[Question, Answer], redact_failure: Concealer
) -> int:
    """Gives the file's size. Blocks."""
    distinct: dict[bytes, int] = {}

    def place(response: Json) -> int:
        return distinct.setdefault(msgspec.json.encode(response), len(distinct))

    @cache  # a thousand agents have one system prompt, and a thousand turns one transcript
    def place_text(artifact: Artifact, length: int) -> int:
        text = _cut(redact_failure.text(artifact.text), length)  # in this order, or a cut could leave half of a secret
        return place({"result": replace(artifact, text=text)})

    places = {}
    for (kind, subject), answer in answers.items():
        question = redact_failure.text(f"{kind} {subject or ''}")
        if isinstance(answer, Artifact):
            places[question] = place_text(answer, _COMMAND_LENGTH if kind == "command" else _TEXT_LENGTH)
            continue
        shown = redact_failure.value(msgspec.to_builtins(answer))
        if isinstance(answer, Diff):
            for worktree, original in zip(shown["worktrees"], answer.worktrees, strict=True):
                patch = base64.b64decode(original.patch_base64 or "").decode(errors="replace")
                worktree["patchBase64"] = redact_failure.text(patch).encode()  # bytes are written in base64
        places[question] = place({"error": {"data": shown}} if isinstance(answer, Failure) else {"result": shown})
    report = {
        "timeline": redact_failure.value(msgspec.to_builtins(timeline)),
        "places": places,
        "responses": list(map(msgspec.Raw, distinct)),
    }
    html = document(msgspec.json.encode(report)).html
    replace_file(output, html)
    return len(html)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}\n… and {len(text) - length:,} more characters"

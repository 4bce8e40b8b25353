"""Writes a report: the web page as one file, with every response that it could ask for, and without secrets."""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.results import Diff
from piewf_protocol.timeline import GraphImage, Timeline
from piewf_protocol.tree import Artifact
from piewfd.server.web.document import document
from piewfd.server.web.markdown import render
from piewfd.system.files import replace_file
from piewfd.system.secrets import Redactor
from piewfd.views.agents import Transcript

Response = Artifact | Transcript | Diff | GraphImage | Failure
Request = tuple[str, str | None]
"""A kind of artifact, `diff` or `picture`, with its operation or node. That is None for the whole run."""

_COMMAND_LENGTH = 16 * 1024
_TEXT_LENGTH = 1024 * 1024


def write_report(output: Path, timeline: Timeline, responses: Mapping[Request, Response], redactor: Redactor) -> int:
    """Write the file with its secrets redacted, and return its size. This blocks."""
    distinct: dict[bytes, int] = {}

    def index_of(response: Json) -> int:
        return distinct.setdefault(msgspec.json.encode(response), len(distinct))

    @cache  # Many agents share a system prompt, and many turns share a transcript.
    def index_of_text(kind: str, artifact: Artifact | Transcript) -> int:
        if elements := render(kind, artifact, redactor.redact_text):
            # They are redacted again, since parsing decodes escapes such as `\_`.
            return index_of({"result": Artifact("", "md", redactor.redact_json(elements))})
        length = _COMMAND_LENGTH if kind == "command" else _TEXT_LENGTH
        text = redactor.redact_text(artifact.text)  # This comes first, or the cut could leave half of a secret.
        if len(text) > length:
            text = f"{text[:length]}\n… and {len(text) - length:,} more characters"
        return index_of({"result": Artifact(text, artifact.format)})

    places = {}
    for (kind, subject), response in responses.items():
        key = redactor.redact_text(f"{kind} {subject or ''}")
        if isinstance(response, Artifact | Transcript):
            places[key] = index_of_text(kind, response)
            continue
        shown = redactor.redact_json(msgspec.to_builtins(response))
        if isinstance(response, Diff):
            for worktree, original in zip(shown["worktrees"], response.worktrees, strict=True):
                patch = base64.b64decode(original.patch_base64 or "").decode(errors="replace")
                worktree["patchBase64"] = redactor.redact_text(patch).encode()  # bytes are written in base64
        places[key] = index_of({"error": {"data": shown}} if isinstance(response, Failure) else {"result": shown})
    report = {
        "timeline": redactor.redact_json(msgspec.to_builtins(timeline)),
        "places": places,
        "responses": list(map(msgspec.Raw, distinct)),
    }
    html, _ = document(msgspec.json.encode(report))
    replace_file(output, html)
    return len(html)

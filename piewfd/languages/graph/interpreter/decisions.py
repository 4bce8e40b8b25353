"""Read a hook's decision from its exit code and its output. A decision that cannot be parsed counts as `block`."""

import json
import re
from typing import Literal

import msgspec

from piewf_protocol.base import Json

_REASON_LENGTH = 2000
_SEARCH_LENGTH = 32 * 1024  # Only the end is searched, since each `{` may start a parse of all the rest.
_OBJECT_START = re.compile(r'\{\s*+"')
_DECISION_KEY = re.compile(r"""[{,]\s*+["']?decision["']?\s*+:""")


class Decision(msgspec.Struct, frozen=True):
    """What a hook wants to happen next. `edge_to` is the node that an `override` goes to."""

    decision: Literal["proceed", "skip", "block", "override"] = "proceed"
    reason: str | None = None
    edge_to: str | None = None

    @property
    def grounds(self) -> str:
        """The reason, shortened for a message."""
        return (self.reason or "It gave no reason.")[-_REASON_LENGTH:]


def decision_in(result: dict[str, Json]) -> Decision:
    """Read the decision from a hook's shell result. Of several, `block` wins and `proceed` loses."""
    exit_code, stdout, stderr = result["exitCode"], result["stdout"], result["stderr"]
    if exit_code in (0, 2) and "decision" in stdout and (printed := _printed_decisions(stdout)):
        return min(printed, key=lambda each: (each.decision != "block", each.decision == "proceed"))
    return Decision() if exit_code == 0 else Decision("block", stderr.strip() or f"It exited with {exit_code}.")


def _printed_decisions(stdout: str) -> list[Decision]:
    objects, rest = _split_objects(stdout[-_SEARCH_LENGTH:])
    if _DECISION_KEY.search(stdout[:-_SEARCH_LENGTH] + rest):
        return [_unreadable("it is not JSON, or over 32 KB of output follow its start")]
    try:
        return [msgspec.json.decode(text, type=Decision) for text, value in objects if "decision" in value]
    except (msgspec.DecodeError, RecursionError) as error:
        return [_unreadable(str(error))]


def _split_objects(text: str) -> tuple[list[tuple[str, dict[str, Json]]], str]:
    """Return the outermost JSON objects, as text and as values, and the other text. Nested ones may be tool input."""
    objects, rest, decoder, taken = [], [], json.JSONDecoder(), 0
    for start in (found.start() for found in _OBJECT_START.finditer(text)):
        if start >= taken:
            try:
                value, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            objects.append((text[start:end], value))
            rest.append(text[taken:start])
            taken = end
    return objects, "".join([*rest, text[taken:]])


def _unreadable(cause: str) -> Decision:
    fix = 'Have it print {"decision": "proceed"}, or "skip", "block" or "override".'
    return Decision("block", f"Its decision cannot be read: {cause}. {fix}")

"""What a hook has decided, from its exit code and what it printed. A decision that cannot be read blocks."""

import json
import re
from typing import Literal

import msgspec

from piewf_protocol.base import Json

_REASON_LENGTH = 2000
_SEARCHED = 32 * 1024  # of the output's end, since each `{` may begin a parse of all that follows
_OPENING = re.compile(r'\{\s*+"')
_ATTEMPT = re.compile(r"""[{,]\s*+["']?decision["']?\s*+:""")


class Decision(msgspec.Struct, frozen=True):
    decision: Literal["proceed", "skip", "block", "override"] = "proceed"
    reason: str | None = None
    edge_to: str | None = None

    @property
    def grounds(self) -> str:
        return (self.reason or "It gave no reason.")[-_REASON_LENGTH:]


def decision_in(result: dict[str, Json]) -> Decision:
    exit_code, stdout, stderr = result["exitCode"], result["stdout"], result["stderr"]
    if exit_code in (0, 2) and "decision" in stdout and (printed := _printed(stdout)):
        return min(printed, key=lambda each: (each.decision != "block", each.decision == "proceed"))
    return Decision() if exit_code == 0 else Decision("block", stderr.strip() or f"It exited with {exit_code}.")


def _printed(stdout: str) -> list[Decision]:
    objects, rest = _take_objects(stdout[-_SEARCHED:])
    if _ATTEMPT.search(stdout[:-_SEARCHED] + rest):
        return [_unreadable("it is not JSON, or over 32 KB of output follow its start")]
    try:
        return [msgspec.json.decode(text, type=Decision) for text, value in objects if "decision" in value]
    except (msgspec.DecodeError, RecursionError) as error:
        return [_unreadable(str(error))]


def _take_objects(text: str) -> tuple[list[tuple[str, dict[str, Json]]], str]:
    """The outermost JSON objects, as text and as values, and all the rest. A nested one may be a tool's input."""
    objects, rest, decoder, taken = [], [], json.JSONDecoder(), 0
    for start in (found.start() for found in _OPENING.finditer(text)):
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

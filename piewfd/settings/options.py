"""Validates an operation's options, by the same rules before a launch and at the call."""

import re
from typing import Annotated, TypeVar

import msgspec

from piewf_protocol.base import QUEUE_NAME_PATTERN, Json
from piewf_protocol.errors import Code, Failure, WorkflowError

Options = TypeVar("Options")

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
Milliseconds = Annotated[int, msgspec.Meta(ge=1)]

_MISMATCH = re.compile(r"Expected (?P<wanted>.+?)(?:, got (?P<got>`\w+`))? - at `\$\.(?P<name>.+)`")
_SCRIPT_TERMS = {
    " | null": "",
    "`str` matching regex '\\\\S'": "text that is not blank",
    f"`str` matching regex {QUEUE_NAME_PATTERN!r}": "a queue's name, of letters, digits and `_.-`",
    " | ": "` or `",
    ">=": "from",
    "<=": "up to",
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "a string",
    "`bool`": "a boolean",
    "`array`": "an array",
    "`object`": "an object",
}
"""What replaces msgspec's words, in this order."""


def read_options(primitive: str, options: dict[str, Json], kind: type[Options]) -> Options:
    """Convert the options of the script function `primitive` to a struct, or raise an error for the script's author."""
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        raise bad_option(primitive, _reword(str(error))) from None


def _reword(fault: str) -> str:
    """Put a message of msgspec's in the words that a script's author uses."""
    if not (mismatch := _MISMATCH.fullmatch(fault)):
        return fault.replace("`$.", "`")
    rule = mismatch["wanted"] + (f", not {mismatch['got']}" if mismatch["got"] not in (None, "`float`") else "")
    for theirs, ours in _SCRIPT_TERMS.items():
        rule = rule.replace(theirs, ours)
    return f"`{mismatch['name']}` must be {rule}"


def bad_option(primitive: str, fault: str) -> WorkflowError:
    """Return the error for a bad option."""
    message = f"Bad option for {primitive}(): {fault}."
    return WorkflowError.of(Failure(Code.INVALID_METADATA.value, message, script_fault=True))


def seconds(milliseconds: int | None) -> float | None:
    return milliseconds and milliseconds / 1000

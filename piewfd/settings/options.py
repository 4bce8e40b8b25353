"""Validates an operation's options, by the same rules before a launch and at the call."""

from typing import Annotated, TypeVar

import msgspec

from piewf_protocol.base import QUEUE_NAME_PATTERN, Json
from piewf_protocol.errors import Code, Failure, WorkflowError

Options = TypeVar("Options")

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
Milliseconds = Annotated[int, msgspec.Meta(ge=1)]


def read_options(primitive: str, options: dict[str, Json], kind: type[Options]) -> Options:
    """Convert the options of the script function `primitive` to a struct, or raise an error for the script's author."""
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        fault = str(error).replace("`str` matching regex '\\\\S'", "text that is not blank").replace("`$.", "`")
        fault = fault.replace(
            f"`str` matching regex {QUEUE_NAME_PATTERN!r}", "a queue's name, of letters, digits and `_.-`"
        )
        raise bad_option(primitive, fault) from None


def bad_option(primitive: str, fault: str) -> WorkflowError:
    """Return the error for a bad option."""
    message = f"Bad option for {primitive}(): {fault}."
    return WorkflowError.of(Failure(Code.INVALID_METADATA.value, message, script_fault=True))


def seconds(milliseconds: int | None) -> float | None:
    return milliseconds and milliseconds / 1000

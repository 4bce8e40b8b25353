"""Shortens a failure's message, or removes its private part, before it is passed on."""

from msgspec.structs import replace

from piewf_protocol.errors import Code, Failure

TOOL_SAID = " failed: "
"""In the message of a failed tool call, the text after this comes from the tool."""

_BRIEF_LENGTH = 1000


def without_tool_output(failure: Failure) -> Failure:
    """Remove what a failed tool said. It may quote the tool's arguments, so only the script may see it."""
    tool, said, _ = failure.message.partition(TOOL_SAID)
    if failure.code != Code.TOOL_FAILED or not said:
        return failure
    return replace(failure, message=f"{tool} failed. Its reason is private: a script can catch it, and the log has it.")


def brief(failure: Failure | None) -> Failure | None:
    """Shorten a long message, for results that a Pi session saves."""
    if failure is None or len(failure.message) <= _BRIEF_LENGTH:
        return failure
    return Failure(failure.code, f"{failure.message[:_BRIEF_LENGTH]}…", failure.line)

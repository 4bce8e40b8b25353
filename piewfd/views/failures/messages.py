"""A failure as it may be passed on."""

from msgspec.structs import replace

from piewf_protocol.errors import Code, Failure

TOOL_SAID = " failed: "
"""In the failure of a tool call, what follows this is the tool's own words."""

_BRIEF_LENGTH = 1000


def without_tool_output(failure: Failure) -> Failure:
    """A tool's words may quote its arguments, so they are for the script alone."""
    tool, said, _ = failure.message.partition(TOOL_SAID)
    if failure.code != Code.TOOL_FAILED or not said:
        return failure
    return replace(failure, message=f"{tool} failed. Its reason is private: a script can catch it, and the log has it.")


def brief(failure: Failure | None) -> Failure | None:
    """For what a Pi session saves."""
    if failure is None or len(failure.message) <= _BRIEF_LENGTH:
        return failure
    return Failure(failure.code, f"{failure.message[:_BRIEF_LENGTH]}…", failure.line)

"""Whether a failure is the script's own. A script is deterministic, so only an edit gets it past such a one."""

from piewf_protocol.errors import Code
from piewfd.model.state import RunState
from piewfd.settings.options import BAD_OPTION

"""How the failure of a call begins if no state of the world would have let it through."""

_OWN = {Code.SCRIPT_ERROR, Code.INVALID_SCHEMA, Code.INVALID_SYNTAX, Code.DUPLICATE_NAME}
_OWN_OUTSIDE_A_CALL = {Code.INVALID_METADATA, Code.RPC_LIMIT_EXCEEDED}
_EITHER = {Code.UNKNOWN_MODEL, Code.UNKNOWN_TOOL, Code.UNKNOWN_AGENT_TYPE, Code.AGENT_TIMEOUT, Code.WORKER_UNRESPONSIVE}


def may_need_edit(run: RunState) -> bool:
    """Not for what fails inside a function or a saved script, which a plain retry reads anew."""
    call = run.operations.get(run.failed_at or "")
    if not run.error or run.created.subagent or (call and (call.request.kind == "function" or call.request.parent)):
        return False
    return run.error.code in _OWN | _OWN_OUTSIDE_A_CALL | _EITHER


def needs_edit(run: RunState) -> bool:
    """Not if the script has caught another failure: a retry tries that call again, and may then go another way."""
    if not (error := run.error) or not may_need_edit(run):
        return False
    if any(each.error and each.path != run.failed_at for each in run.settled):
        return False
    if run.failed_at:
        return error.code in _OWN or error.message.startswith(BAD_OPTION)
    if error.code == Code.WORKER_UNRESPONSIVE:
        return error.message.startswith("The script ")  # else it is the worker that keeps dying
    return error.code in _OWN | _OWN_OUTSIDE_A_CALL

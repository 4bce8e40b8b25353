"""Tells a script that was written for Claude Code from one of ours."""

from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.literals import COMPUTED, literal, member_key
from piewfd.languages.script.analysis.names import free_mentions
from piewfd.languages.script.analysis.tree import (
    FUNCTIONS,
    Script,
    Spot,
    arguments_of,
    has_spread,
    is_assigned,
    operands,
)

_OPTIONS = {"agentType", "effort", "isolation", "schema"}


def dialect_of(script: Script, *, lives_with_claude: bool) -> Dialect:
    """Scripts of ours may have a `meta` too, so that alone says nothing."""
    is_theirs = script.meta is not None and (lives_with_claude or _has_their_forms(script))
    return "claude" if is_theirs else "pi"


def takes_array(script: Script, name: str, arguments: list[Node]) -> bool:
    """Whether a call of `parallel` or `pipeline` can only be the form that takes an array."""
    if not arguments or has_spread(arguments[:1]):
        return False
    first = arguments[0]
    if first.type == "array":
        return True
    if first.type in FUNCTIONS | {"object", "template_string"} or literal(script, first) is not COMPUTED:
        return False
    if name == "parallel":
        return len(arguments) == 1
    return len(arguments) != 3 or any(each.type in FUNCTIONS for each in arguments)


def _has_their_forms(script: Script) -> bool:
    mentions = list(free_mentions(script, {"agent", "budget", "parallel", "pipeline", "workflow"}))
    own = {name for name, spot in mentions if is_assigned(spot)}
    return any(_is_their_form(script, name, spot) for name, spot in mentions if name not in own)


def _is_their_form(script: Script, name: str, spot: Spot) -> bool:
    match name, arguments_of(spot):
        case "budget", None:
            return True
        case "workflow", list():
            return True
        case "agent", [_, options] if options.type == "object":
            return any(member_key(script, each) in _OPTIONS for each in operands(options))
        case (("parallel" | "pipeline"), list(arguments)):
            return takes_array(script, name, arguments)
    return False

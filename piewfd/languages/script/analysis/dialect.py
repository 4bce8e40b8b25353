"""Detect whether a script was written for Claude Code or for Pi."""

from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.literals import COMPUTED, literal, member_key
from piewfd.languages.script.analysis.names import global_references
from piewfd.languages.script.analysis.tree import (
    FUNCTIONS,
    Script,
    SyntaxNode,
    arguments_of,
    has_spread,
    is_assigned,
    operands,
)

_CLAUDE_AGENT_OPTIONS = {"agentType", "effort", "isolation", "schema"}


def dialect_of(script: Script, *, lives_with_claude: bool) -> Dialect:
    """Detect the dialect. `meta` alone is not enough to mean Claude Code, because Pi scripts may have one too."""
    is_claude = script.meta is not None and (lives_with_claude or _uses_claude_api(script))
    return "claude" if is_claude else "pi"


def takes_array(script: Script, name: str, arguments: list[Node]) -> bool:
    """Return whether a call of `parallel` or `pipeline` must be the form that takes an array."""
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


def _uses_claude_api(script: Script) -> bool:
    references = list(global_references(script, {"agent", "budget", "parallel", "pipeline", "workflow"}))
    reassigned = {name for name, syntax in references if is_assigned(syntax)}
    return any(_is_claude_usage(script, name, syntax) for name, syntax in references if name not in reassigned)


def _is_claude_usage(script: Script, name: str, syntax: SyntaxNode) -> bool:
    match name, arguments_of(syntax):
        case "budget", None:
            return True
        case "workflow", list():
            return True
        case "agent", [_, options] if options.type == "object":
            return any(member_key(script, each) in _CLAUDE_AGENT_OPTIONS for each in operands(options))
        case (("parallel" | "pipeline"), list(arguments)):
            return takes_array(script, name, arguments)
    return False

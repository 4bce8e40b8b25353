"""`import()`, which is valid syntax to the engine and fails only when it is reached."""

from collections.abc import Iterator

from piewf_protocol.errors import Code, Failure
from piewfd.programs.script.analysis.absent import ADVICE
from piewfd.programs.script.analysis.tree import Script, Site

_CATCHING_METHODS = {"allSettled", "any", "catch", "then"}


def dynamic_imports(script: Script) -> Iterator[tuple[Failure, bool]]:
    """Each one, and whether the script may catch its failure."""
    calls = [site.parent for site in script.sites if site.type == "import" and site.parent]
    if not calls:
        return
    tried: set[Site] = set()
    for site in script.sites:
        if site.parent in tried or (site.field == "body" and site.parent and site.parent.type == "try_statement"):
            tried.add(site)
    catches = bool(tried) or any(
        site.type == "property_identifier" and script.text(site.node) in _CATCHING_METHODS for site in script.sites
    )
    for call in calls:
        failure = Failure(Code.INVALID_SYNTAX, f"A script cannot import. {ADVICE['require']}", call.line)
        yield failure, call in tried or (catches and not _fails_in_place(call))


def _fails_in_place(call: Site) -> bool:
    """Otherwise its promise, or the function that it is in, may be handed to code that catches."""
    is_awaited = call.parent is not None and call.parent.type == "unary_expression"
    return is_awaited and call.function is None

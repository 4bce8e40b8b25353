"""`import()`, which is valid syntax to the engine and fails only when it is reached."""

from collections.abc import Iterator

from piewf_protocol.errors import Code, Failure
from piewfd.languages.script.analysis.absent import ADVICE
from piewfd.languages.script.analysis.tree import Script, Spot

_CATCHING_METHODS = {"allSettled", "any", "catch", "then"}


def dynamic_imports(script: Script) -> Iterator[tuple[Failure, bool]]:
    """Each one, and whether the script may catch its failure."""
    calls = [spot.parent for spot in script.spots if spot.type == "import" and spot.parent]
    if not calls:
        return
    tried: set[Spot] = set()
    for spot in script.spots:
        if spot.parent in tried or (spot.field == "body" and spot.parent and spot.parent.type == "try_statement"):
            tried.add(spot)
    catches = bool(tried) or any(
        spot.type == "property_identifier" and script.text(spot.node) in _CATCHING_METHODS for spot in script.spots
    )
    for call in calls:
        failure = Failure(Code.INVALID_SYNTAX, f"A script cannot import. {ADVICE['require']}", call.line)
        yield failure, call in tried or (catches and not _fails_in_place(call))


def _fails_in_place(call: Spot) -> bool:
    """Otherwise its promise, or the function that it is in, may be handed to code that catches."""
    is_awaited = call.parent is not None and call.parent.type == "unary_expression"
    return is_awaited and call.function is None

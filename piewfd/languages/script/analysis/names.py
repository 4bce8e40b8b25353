"""Which mentions of a name mean ours, and not something that the script declared itself."""

from collections import defaultdict
from collections.abc import Container, Iterator

from piewfd.languages.script.analysis.tree import FUNCTIONS, Script, Spot

_VAR_SCOPES = FUNCTIONS | {"program", "class_static_block"}
_SCOPES = _VAR_SCOPES | {"statement_block", "switch_body", "for_statement", "for_in_statement", "catch_clause", "class"}
_DECLARATIONS = {"function_declaration", "generator_function_declaration", "class_declaration"}
_NAMES = {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_PATTERN_PARTS = {
    ("array_pattern", None),
    ("assignment_pattern", "left"),
    ("formal_parameters", None),
    ("object_assignment_pattern", "left"),
    ("object_pattern", None),
    ("pair_pattern", "value"),
    ("rest_pattern", None),
}


class _Scope:
    def __init__(self, spot: Spot, outer: "_Scope | None") -> None:
        self.outer = outer
        self.of_vars: _Scope = outer.of_vars if outer and spot.type not in _VAR_SCOPES else self
        self.names: set[str] = set()


def free_mentions(script: Script, wanted: Container[str] | None = None) -> Iterator[tuple[str, Spot]]:
    """In source order. A declaration counts in all of its scope, before it too."""
    root, *spots = script.spots
    scopes = [_Scope(root, None)]
    inside = {root: scopes[0]}
    declares: defaultdict[Spot, _Scope | None] = defaultdict(lambda: None)
    mentions: list[tuple[str, Spot]] = []
    for spot in spots:
        parent = spot.parent
        assert parent
        scope = inside[spot] = inside[parent]
        if spot.type in _SCOPES:
            inside[spot] = _Scope(spot, scope)
            scopes.append(inside[spot])
        home = declares[parent] if (parent.type, spot.field) in _PATTERN_PARTS else _home(spot, parent, inside)
        if spot.type in _NAMES:
            name = script.text(spot.node)
            if wanted is not None and name not in wanted:
                continue
            if home:
                home.names.add(name)
            else:
                mentions.append((name, spot))
        elif home:
            declares[spot] = home
    for scope in scopes:
        if scope.outer:
            scope.names |= scope.outer.names
    return ((name, spot) for name, spot in mentions if name not in inside[spot].names)


def _home(spot: Spot, parent: Spot, inside: dict[Spot, _Scope]) -> _Scope | None:
    """The scope that gets the names in `spot`, if it is where a declaration lists them."""
    match spot.field:
        case "parameter" | "parameters":
            return inside[parent]
        case "name" if parent.parent and parent.type in _DECLARATIONS:
            return inside[parent.parent]
        case "name" if parent.parent and parent.parent.type == "variable_declaration":
            return inside[parent].of_vars
        case "name":
            return inside[parent]
        case "left" if parent.type == "for_in_statement" and (kind := parent.node.child_by_field_name("kind")):
            return inside[parent].of_vars if kind.type == "var" else inside[parent]
    return None

"""Check a graph's structure. Single attribute values are validated in `attributes`."""

import re
from contextlib import suppress
from difflib import get_close_matches
from typing import get_args

from piewf_protocol.graph import FailureClass, StageStatus
from piewfd.languages.graph.compiler import conditions
from piewfd.languages.graph.compiler.attributes import is_set
from piewfd.languages.graph.compiler.diagnostics import Diagnostics, Location, one_of, quoted
from piewfd.languages.graph.compiler.imports import NODE_REFERENCES
from piewfd.languages.graph.compiler.parser import TYPE_ALIASES, TYPES, Edge, Element, Node, ParsedGraph

_KEYWORDS = ("graph", "digraph", "subgraph", "node", "edge", "strict", "if")
_DIRECTIONS = ("TB", "LR", "BT", "RL")
_RETRY_TARGETS = ("retry_target", "fallback_retry_target")
_ENUM_VALUES: dict[str, tuple[str, ...]] = {"outcome": get_args(StageStatus), "failure_class": get_args(FailureClass)}
_ABSOLUTE_CD = re.compile(r"""(?<![\w./-])cd[ \t]++["']?/""")


def lint(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    outgoing_edges: dict[str, list[Edge]] = {name: [] for name in parsed.nodes}
    for edge in parsed.edges:
        outgoing_edges[edge.source].append(edge)
    _check_start_and_exit(parsed, diagnostics)
    _check_reachability(parsed, outgoing_edges, diagnostics)
    _check_references(parsed, diagnostics)
    _check_threads(parsed, diagnostics)
    if (direction := parsed.text("rankdir", "TB")) not in _DIRECTIONS:
        message = f"`rankdir` cannot be {quoted(direction)}."
        diagnostics.warn("direction_valid", parsed.locate("rankdir"), message, one_of(_DIRECTIONS))
    for edge in parsed.edges:
        _check_condition(edge, "condition", diagnostics)
    for node in parsed.nodes.values():
        _check_id_and_type(node, diagnostics)
        _check_routing(node, outgoing_edges[node.id], diagnostics)
        if "import" not in node.attributes:  # A remaining import has failed, and was already reported.
            # An edge creates the nodes that it names, so a typo becomes a new agent.
            if not node.declared and not outgoing_edges[node.id] and node.node_type != "exit":
                near = diagnostics.suggest(node.id, (name for name in parsed.nodes if name != node.id))
                message = f"An edge leads to `{node.id}`, which is not declared and leads nowhere."
                fix = f"{near}Declare it, or correct the name."
                diagnostics.warn("edge_target_exists", node.location, message, fix)
            _check_type_attributes(node, diagnostics)


def _check_start_and_exit(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    starts, exits = parsed.nodes_of_type("start"), parsed.nodes_of_type("exit")
    for rule, kind, nodes, shape, ids in (
        ("start_node", "start", starts, "Mdiamond", "start"),
        ("terminal_node", "exit", exits, "Msquare", "exit or end"),
    ):
        if not nodes:
            diagnostics.error(rule, parsed.location, f"The graph has no {kind} node.", f"Add `{kind} [shape={shape}]`.")
        for extra in nodes[1:]:
            message = f"`{extra.id}` is a second {kind} node. The first is `{nodes[0].id}`."
            diagnostics.error(rule, extra.location, message, f"Keep one node that has shape={shape} or is named {ids}.")
    for edge in parsed.edges:
        if parsed.nodes[edge.target].node_type == "start":
            message = f"`{edge.source}` leads back to the start."
            diagnostics.error("start_no_incoming", edge.location, message, "Point it at the node after the start.")
        if parsed.nodes[edge.source].node_type == "exit":
            message = f"The exit has an edge to `{edge.target}`."
            diagnostics.error("exit_no_outgoing", edge.location, message, "Remove the edge: a run ends at the exit.")


def _check_reachability(parsed: ParsedGraph, outgoing_edges: dict[str, list[Edge]], diagnostics: Diagnostics) -> None:
    pending = [node.id for node in parsed.nodes_of_type("start")]
    if not pending:
        return
    pending += [parsed.text(key) for key in _RETRY_TARGETS]
    reached = set()
    while pending:
        if (name := pending.pop()) in parsed.nodes and name not in reached:
            reached.add(name)
            pending += [edge.target for edge in outgoing_edges[name]]
            pending += [parsed.nodes[name].text(key) for key in NODE_REFERENCES]
    for node in parsed.nodes.values():
        if node.id not in reached:
            message = f"Nothing leads from the start to `{node.id}`."
            diagnostics.warn("reachability", node.location, message, "Add an edge to it, or remove it.")


def _check_references(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    for element in (parsed, *parsed.nodes.values()):
        for key in NODE_REFERENCES:
            if (name := element.text(key).strip()) and name not in parsed.nodes:
                rule = "retry_target_exists" if key in _RETRY_TARGETS else "edge_target_exists"
                fix = f"{diagnostics.suggest(name, parsed.nodes)}Name one of the graph's nodes."
                diagnostics.warn(rule, element.locate(key), f"`{key}` names {quoted(name)}, which is not a node.", fix)
    for node in parsed.nodes.values():
        if is_set(node, "goal_gate") and not any(each.text(key) for each in (node, parsed) for key in _RETRY_TARGETS):
            message = f"If the goal gate `{node.id}` fails, the run has nowhere to try again."
            fix = "Set `retry_target` on it or on the graph."
            diagnostics.warn("goal_gate_has_retry", node.locate("goal_gate"), message, fix)


def _check_threads(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    def check(element: Element, key: str, *fidelities: str) -> None:
        if element.text(key) and "full" not in (*fidelities, parsed.text("default_fidelity")):
            message = f"`{key}` has no effect unless the fidelity is full."
            fix = 'Set fidelity="full" there, or default_fidelity="full" on the graph.'
            diagnostics.warn("thread_id_requires_fidelity_full", element.locate(key), message, fix)

    entered_in_full = {edge.target for edge in parsed.edges if edge.text("fidelity") == "full"}
    check(parsed, "default_thread", *(element.text("fidelity") for element in (*parsed.nodes.values(), *parsed.edges)))
    for node in parsed.nodes.values():
        if node.id not in entered_in_full:
            check(node, "thread_id", node.text("fidelity"))
    for edge in parsed.edges:
        check(edge, "thread_id", edge.text("fidelity"), parsed.nodes[edge.target].text("fidelity"))


def _check_condition(element: Element, key: str, diagnostics: Diagnostics) -> None:
    try:
        alternatives = conditions.parse(element.text(key))
    except conditions.ConditionError as error:
        message = f"In the condition {quoted(element.text(key))}, {error}."
        fix = (
            'Join `key=value` (or !=, <, <=, >, >=, contains, matches) with && and ||. Put \\"quotes\\" around spaces.'
        )
        diagnostics.error("condition_syntax", element.locate(key), message, fix)
        return
    for clause in (clause for clauses in alternatives for clause in clauses):
        _check_comparison(clause, element.locate(key), diagnostics)


def _check_comparison(clause: conditions.Clause, location: Location, diagnostics: Diagnostics) -> None:
    """Warn about a comparison that can never be true, which could keep a loop and its agents running forever."""
    value, words = clause.value, _ENUM_VALUES.get(clause.key.removeprefix("context."))
    if words and value and clause.operator in ("=", "!=") and value not in words:
        near = get_close_matches(value[:100].lower(), words, n=1)
        fix = (f"Did you mean `{near[0]}`? " if near else "") + one_of(words)
        diagnostics.warn("condition_value", location, f"`{clause.key}` is never {quoted(value)}.", fix)
    elif len(value) > 1 and value[0] == value[-1] == "'" and clause.operator in ("=", "!="):
        message = f"The single quotes of {quoted(value)} are compared too."
        diagnostics.warn("condition_value", location, message, 'Leave them out, or use \\"double ones\\".')


def _check_id_and_type(node: Node, diagnostics: Diagnostics) -> None:
    if node.id.lower() in _KEYWORDS:
        message = f"`{node.id}` is a keyword, which other tools will not read as a node."
        diagnostics.warn("reserved_keyword_node_id", node.location, message, "Rename the node.")
    if (written := node.text("type")) and written not in TYPES | TYPE_ALIASES:
        message = f"{quoted(written)} is not a type, so `{node.id}` runs as `{node.node_type}`."
        fix = diagnostics.suggest(written, TYPES) + one_of(TYPES)
        diagnostics.warn("type_known", node.locate("type"), message, fix)


def _check_routing(node: Node, edges: list[Edge], diagnostics: Diagnostics) -> None:
    conditional = [edge for edge in edges if edge.text("condition").strip()]
    if edges and len(conditional) == len(edges):
        fix = "Remove the condition from the edge that should be taken otherwise."
        message = f"Every edge out of `{node.id}` has a condition."
        diagnostics.error("all_conditional_edges", node.location, message, fix)
        if any(map(_expects_outcome, edges)):
            message = f"An outcome of `{node.id}` that no edge names would lead nowhere."
            diagnostics.warn("orphan_custom_outcome", node.location, message, fix)
    if conditional and node.text("selection") == "random":
        message = f"`{node.id}` chooses an edge at random, so its edges cannot have conditions."
        fix = "Use `weight` for the odds, or remove `selection`."
        diagnostics.error("random_selection_no_conditions", conditional[0].locate("condition"), message, fix)
    if node.node_type == "human":
        for extra in [edge for edge in edges if is_set(edge, "freeform")][1:]:
            message = f"`{node.id}` has more than one edge for a free answer."
            diagnostics.error("freeform_edge_count", extra.locate("freeform"), message, "Keep `freeform` on one.")


def _expects_outcome(edge: Edge) -> bool:
    with suppress(conditions.ConditionError):
        clauses = (clause for clauses in conditions.parse(edge.text("condition")) for clause in clauses)
        return any(clause.key in conditions.OUTCOME_KEYS and clause.operator == "=" for clause in clauses)
    return False


def _check_type_attributes(node: Node, diagnostics: Diagnostics) -> None:
    match node.node_type:
        case "agent" | "prompt" if not (node.text("prompt").strip() or node.text("label").strip()):
            message = f"`{node.id}` has neither a prompt nor a label, so its model is told only its name."
            diagnostics.warn("prompt_on_llm_nodes", node.location, message, "Add `prompt`.")
        case "agent" if node.text("script"):
            message = f"`{node.id}` is an agent, so its script is not run."
            diagnostics.warn("attribute_known", node.locate("script"), message, "Add shape=parallelogram.")
        case "start" | "exit" if node.text("prompt") or node.text("script"):
            message = f"`{node.id}` is the {node.node_type} node, so its prompt or script is not run."
            diagnostics.warn("attribute_known", node.location, message, "Give that work a node with another name.")
        case "command" if not node.text("script").strip():
            message = f"`{node.id}` has nothing to run."
            diagnostics.warn("script_on_command_nodes", node.location, message, "Add `script`.")
        case "command" if _ABSOLUTE_CD.search(node.text("script")):
            message = f"`{node.id}` changes to an absolute path, which may be outside the run's worktree."
            diagnostics.warn("script_absolute_cd", node.locate("script"), message, "Use a relative path.")
        case "wait" if not node.text("duration").strip():
            diagnostics.error("attribute_value", node.location, f"`{node.id}` has no duration.", 'Add duration="30s".')
        case "stack.manager_loop":
            _check_condition(node, "manager.stop_condition", diagnostics)

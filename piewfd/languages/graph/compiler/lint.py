"""The rules about a graph's shape. Those about single values are in `attributes`."""

import re
from contextlib import suppress
from difflib import get_close_matches
from typing import get_args

from piewf_protocol.stages import FailureClass, StageStatus
from piewfd.languages.graph.compiler import conditions
from piewfd.languages.graph.compiler.attributes import is_set
from piewfd.languages.graph.compiler.findings import Findings, Place, one_of, quoted
from piewfd.languages.graph.compiler.imports import NODE_REFERENCES
from piewfd.languages.graph.compiler.sketch import OLDER_TYPES, TYPES, Edge, Node, ParsedGraph, Part

_KEYWORDS = ("graph", "digraph", "subgraph", "node", "edge", "strict", "if")
_DIRECTIONS = ("TB", "LR", "BT", "RL")
_RETRY_TARGETS = ("retry_target", "fallback_retry_target")
_WORDS: dict[str, tuple[str, ...]] = {"outcome": get_args(StageStatus), "failure_class": get_args(FailureClass)}
_ABSOLUTE_CD = re.compile(r"""(?<![\w./-])cd[ \t]++["']?/""")


def lint(parsed: ParsedGraph, findings: Findings) -> None:
    ways_out = parsed.ways_out()
    _ends(parsed, findings)
    _reachability(parsed, ways_out, findings)
    _references(parsed, findings)
    _threads(parsed, findings)
    if (direction := parsed.text("rankdir", "TB")) not in _DIRECTIONS:
        message = f"`rankdir` cannot be {quoted(direction)}."
        findings.warn("direction_valid", parsed.place_of("rankdir"), message, one_of(_DIRECTIONS))
    for edge in parsed.edges:
        _condition(edge, "condition", findings)
    for node in parsed.nodes.values():
        _naming(node, findings)
        _routing(node, ways_out[node.id], findings)
        if "import" not in node.attributes:  # else it failed, and that has been said
            _mention(node, parsed, ways_out[node.id], findings)
            _work(node, findings)


def _ends(parsed: ParsedGraph, findings: Findings) -> None:
    starts, exits = parsed.having("start"), parsed.having("exit")
    for rule, kind, nodes, shape, ids in (
        ("start_node", "start", starts, "Mdiamond", "start"),
        ("terminal_node", "exit", exits, "Msquare", "exit or end"),
    ):
        if not nodes:
            findings.error(rule, parsed.place, f"The graph has no {kind} node.", f"Add `{kind} [shape={shape}]`.")
        for extra in nodes[1:]:
            message = f"`{extra.id}` is a second {kind} node, beside `{nodes[0].id}`."
            findings.error(rule, extra.place, message, f"Keep one node that has shape={shape} or is named {ids}.")
    for edge in parsed.edges:
        if parsed.nodes[edge.target].handler == "start":
            message = f"`{edge.source}` leads back to the start."
            findings.error("start_no_incoming", edge.place, message, "Lead it to the node after the start.")
        if parsed.nodes[edge.source].handler == "exit":
            message = f"The exit leads on to `{edge.target}`."
            findings.error("exit_no_outgoing", edge.place, message, "Remove the edge: a run ends at the exit.")


def _reachability(parsed: ParsedGraph, ways_out: dict[str, list[Edge]], findings: Findings) -> None:
    pending = [node.id for node in parsed.having("start")]
    if not pending:
        return
    pending += [parsed.text(key) for key in _RETRY_TARGETS]
    reached = set()
    while pending:
        if (name := pending.pop()) in parsed.nodes and name not in reached:
            reached.add(name)
            pending += [edge.target for edge in ways_out[name]]
            pending += [parsed.nodes[name].text(key) for key in NODE_REFERENCES]
    for node in parsed.nodes.values():
        if node.id not in reached:
            message = f"Nothing leads from the start to `{node.id}`."
            findings.warn("reachability", node.place, message, "Add an edge to it, or remove it.")


def _references(parsed: ParsedGraph, findings: Findings) -> None:
    for part in (parsed, *parsed.nodes.values()):
        for key in NODE_REFERENCES:
            if (name := part.text(key).strip()) and name not in parsed.nodes:
                rule = "retry_target_exists" if key in _RETRY_TARGETS else "edge_target_exists"
                fix = f"{findings.suggest(name, parsed.nodes)}Name one of the graph's nodes."
                findings.warn(rule, part.place_of(key), f"`{key}` names {quoted(name)}, which is not a node.", fix)
    for node in parsed.nodes.values():
        if is_set(node, "goal_gate") and not any(part.text(key) for part in (node, parsed) for key in _RETRY_TARGETS):
            message = f"If the goal gate `{node.id}` fails, the run has nowhere to try again."
            fix = "Set `retry_target` on it or on the graph."
            findings.warn("goal_gate_has_retry", node.place_of("goal_gate"), message, fix)


def _threads(parsed: ParsedGraph, findings: Findings) -> None:
    def check(part: Part, key: str, *fidelities: str) -> None:
        if part.text(key) and "full" not in (*fidelities, parsed.text("default_fidelity")):
            message = f"`{key}` has no effect unless the fidelity is full."
            fix = 'Set fidelity="full" there, or default_fidelity="full" on the graph.'
            findings.warn("thread_id_requires_fidelity_full", part.place_of(key), message, fix)

    entered_in_full = {edge.target for edge in parsed.edges if edge.text("fidelity") == "full"}
    check(parsed, "default_thread", *(part.text("fidelity") for part in (*parsed.nodes.values(), *parsed.edges)))
    for node in parsed.nodes.values():
        if node.id not in entered_in_full:
            check(node, "thread_id", node.text("fidelity"))
    for edge in parsed.edges:
        check(edge, "thread_id", edge.text("fidelity"), parsed.nodes[edge.target].text("fidelity"))


def _condition(part: Part, key: str, findings: Findings) -> None:
    try:
        alternatives = conditions.parse(part.text(key))
    except conditions.Malformed as malformed:
        message = f"In the condition {quoted(part.text(key))}, {malformed}."
        fix = (
            'Join `key=value` (or !=, <, <=, >, >=, contains, matches) with && and ||. Put \\"quotes\\" around spaces.'
        )
        findings.error("condition_syntax", part.place_of(key), message, fix)
        return
    for clause in (clause for clauses in alternatives for clause in clauses):
        _comparison(clause, part.place_of(key), findings)


def _comparison(clause: conditions.Clause, place: Place, findings: Findings) -> None:
    """A condition that never holds can keep a loop, and its agents, going without end."""
    value, words = clause.value, _WORDS.get(clause.key.removeprefix("context."))
    if words and value and clause.operator in ("=", "!=") and value not in words:
        near = get_close_matches(value[:100].lower(), words, n=1)
        fix = (f"Did you mean `{near[0]}`? " if near else "") + one_of(words)
        findings.warn("condition_value", place, f"`{clause.key}` is never {quoted(value)}.", fix)
    elif len(value) > 1 and value[0] == value[-1] == "'" and clause.operator in ("=", "!="):
        message = f"The single quotes of {quoted(value)} are compared too."
        findings.warn("condition_value", place, message, 'Leave them out, or use \\"double ones\\".')


def _naming(node: Node, findings: Findings) -> None:
    if node.id.lower() in _KEYWORDS:
        message = f"`{node.id}` is a keyword, which other tools will not read as a node."
        findings.warn("reserved_keyword_node_id", node.place, message, "Rename the node.")
    if (written := node.text("type")) and written not in TYPES | OLDER_TYPES:
        message = f"{quoted(written)} is not a type, so `{node.id}` runs as `{node.handler}`."
        findings.warn("type_known", node.place_of("type"), message, findings.suggest(written, TYPES) + one_of(TYPES))


def _routing(node: Node, edges: list[Edge], findings: Findings) -> None:
    conditional = [edge for edge in edges if edge.conditional]
    if edges and len(conditional) == len(edges):
        fix = "Remove the condition from the edge that should be taken otherwise."
        findings.error("all_conditional_edges", node.place, f"Every edge out of `{node.id}` has a condition.", fix)
        if any(map(_expects_outcome, edges)):
            message = f"An outcome of `{node.id}` that no edge names would lead nowhere."
            findings.warn("orphan_custom_outcome", node.place, message, fix)
    if conditional and node.text("selection") == "random":
        message = f"`{node.id}` chooses an edge at random, so its edges cannot have conditions."
        fix = "Use `weight` for the odds, or remove `selection`."
        findings.error("random_selection_no_conditions", conditional[0].place_of("condition"), message, fix)
    if node.handler == "human":
        for extra in [edge for edge in edges if is_set(edge, "freeform")][1:]:
            message = f"`{node.id}` has more than one edge for a free answer."
            findings.error("freeform_edge_count", extra.place_of("freeform"), message, "Keep `freeform` on one.")


def _expects_outcome(edge: Edge) -> bool:
    with suppress(conditions.Malformed):
        clauses = (clause for clauses in conditions.parse(edge.text("condition")) for clause in clauses)
        return any(clause.key in conditions.OUTCOME_KEYS and clause.operator == "=" for clause in clauses)
    return False


def _mention(node: Node, parsed: ParsedGraph, edges: list[Edge], findings: Findings) -> None:
    """An edge makes the nodes that it names, so a mistyped name is a new agent and not a missing node."""
    if not node.declared and not edges and node.handler != "exit":
        near = findings.suggest(node.id, (name for name in parsed.nodes if name != node.id))
        message = f"An edge leads to `{node.id}`, which is not declared and leads nowhere."
        findings.warn("edge_target_exists", node.place, message, f"{near}Declare it, or correct the name.")


def _work(node: Node, findings: Findings) -> None:
    match node.handler:
        case "agent" | "prompt" if not (node.text("prompt").strip() or node.text("label").strip()):
            message = f"`{node.id}` has neither a prompt nor a label, so its model is told only its name."
            findings.warn("prompt_on_llm_nodes", node.place, message, "Add `prompt`.")
        case "agent" if node.text("script"):
            message = f"`{node.id}` is an agent, so its script is not run."
            findings.warn("attribute_known", node.place_of("script"), message, "Add shape=parallelogram.")
        case "start" | "exit" if node.text("prompt") or node.text("script"):
            message = f"`{node.id}` is the {node.handler} node, so its prompt or script is not run."
            findings.warn("attribute_known", node.place, message, "Give that work a node with another name.")
        case "command" if not node.text("script").strip():
            findings.warn("script_on_command_nodes", node.place, f"`{node.id}` has nothing to run.", "Add `script`.")
        case "command" if _ABSOLUTE_CD.search(node.text("script")):
            message = f"`{node.id}` changes to an absolute path, which may be outside the run's worktree."
            findings.warn("script_absolute_cd", node.place_of("script"), message, "Use a relative path.")
        case "wait" if not node.text("duration").strip():
            findings.error("attribute_value", node.place, f"`{node.id}` has no duration.", 'Add duration="30s".')
        case "stack.manager_loop":
            _condition(node, "manager.stop_condition", findings)

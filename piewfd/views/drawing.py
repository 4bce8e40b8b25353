"""Write DOT text for Graphviz to draw, and draw a script's run.

A user's text reaches Graphviz only as an escaped label, never as another attribute.
"""

import textwrap
from collections.abc import Iterable, Iterator

from piewf_protocol.tree import Node, Tree

INK, FAINT, TAKEN = "#1f2328", "#8c959f", "#0969da"
_ACTIVE = ("#ddf4ff", TAKEN)
_GOOD, _MIXED, _BAD, _IDLE = ("#dafbe1", "#1a7f37"), ("#fff8c5", "#9a6700"), ("#ffebe9", "#cf222e"), ("#eaeef2", FAINT)
_COLOURS = {
    **dict.fromkeys(("running", "waiting", "waiting_for_child"), _ACTIVE),
    **dict.fromkeys(("succeeded", "completed"), _GOOD),
    **dict.fromkeys(("partially_succeeded", "retrying", "paused"), _MIXED),
    "failed": _BAD,
}
_BUSY = ("running", "waiting", "waiting_for_child", "retrying")
_WIDTH, _MAX_LINES = 32, 4


def document(name: str, title: str, direction: str, statements: Iterable[str]) -> str:
    """Wrap the statements in a `digraph` with a title and the default styles."""
    font = {"fontname": "Helvetica", "fontcolor": INK}
    lines = [
        statement("graph", label=title, labelloc="t", rankdir=direction, pad=0.2, **font),
        statement("node", style="filled", fillcolor="white", color=INK, fontsize=12, **font),
        statement("edge", color=INK, fontsize=10, **font),
        *statements,
    ]
    return f"digraph {quote(name)} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def statement(subject: str, **attributes: object) -> str:
    return f"{subject} [{', '.join(f'{key}={quote(str(value))}' for key, value in attributes.items())}]"


def quote(text: str) -> str:
    """Quote text for DOT. Graphviz interprets entities and backslashes, and copies control characters into its XML."""
    printable = "".join(char if char.isprintable() or char == "\n" else " " for char in text)
    escaped = printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'


def wrapped(text: str, width: int = _WIDTH) -> str:
    """Wrap text for a label, and truncate it to four lines."""
    lines = [part for line in text[: 2 * width * _MAX_LINES].splitlines() for part in textwrap.wrap(line, width)]
    return "\n".join(lines[:_MAX_LINES]) + ("…" if len(lines) > _MAX_LINES else "")


def state_style(label: str, state: str, suffix: str = "") -> dict[str, object]:
    """Return a node's attributes for a state. The label names the state too, for readers who cannot see the colours."""
    fill, line = _COLOURS.get(state, _IDLE)
    text = f"{wrapped(label)}\n({state.replace('_', ' ')}{suffix})"
    return {"label": text, "fillcolor": fill, "color": line, "penwidth": 3 if state in _BUSY else 1.2, "class": state}


_SHAPES = {"phase": "folder", "scope": "component", "shell": "parallelogram", "checkpoint": "hexagon", "ask": "hexagon"}


def draw_tree(tree: Tree, title: str) -> str:
    """Draw a script's run as the tree of its phases, scopes and operations."""
    root = statement("run", shape="Mdiamond", **state_style(tree.run.workflow_name, tree.run.state))
    left_out = f"\n{tree.hidden} operations are left out" if tree.hidden else ""
    return document("run", title + left_out, "LR", [root, *_subtree("run", tree.nodes)])


def _subtree(parent: str, nodes: list[Node]) -> Iterator[str]:
    for index, node in enumerate(nodes):
        name = f"{parent}_{index}"
        style = state_style(" › ".join([*node.trail, node.title]), node.state, ", reused" if node.reused else "")
        yield statement(name, shape=_SHAPES.get(node.kind, "box"), **style)
        yield statement(f"{parent} -> {name}", color=FAINT, arrowhead="none")
        yield from _subtree(name, node.children)

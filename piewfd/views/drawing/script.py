"""Draw a script's run as the tree of its phases, scopes and operations."""

from collections.abc import Iterator

from piewf_protocol.tree import Node, Tree
from piewfd.views.drawing.dot import FAINT, document, state_style, statement

_SHAPES = {"phase": "folder", "scope": "component", "shell": "parallelogram", "checkpoint": "hexagon", "ask": "hexagon"}


def draw_tree(tree: Tree, title: str) -> str:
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

"""Writing DOT. Every attribute is ours, and a user's words reach Graphviz only as the text of a label."""

import textwrap
from collections.abc import Iterable

INK, FAINT, TAKEN = "#1f2328", "#8c959f", "#0969da"
_AT_WORK = ("#ddf4ff", TAKEN)
_GOOD, _MIXED, _BAD, _IDLE = ("#dafbe1", "#1a7f37"), ("#fff8c5", "#9a6700"), ("#ffebe9", "#cf222e"), ("#eaeef2", FAINT)
_COLOURS = {
    **dict.fromkeys(("running", "waiting", "waiting_for_child"), _AT_WORK),
    **dict.fromkeys(("succeeded", "completed"), _GOOD),
    **dict.fromkeys(("partially_succeeded", "retrying", "paused"), _MIXED),
    "failed": _BAD,
}
_BUSY = ("running", "waiting", "waiting_for_child", "retrying")
_WIDTH, _MOST_LINES = 32, 4


def document(name: str, title: str, direction: str, statements: Iterable[str]) -> str:
    font = {"fontname": "Helvetica", "fontcolor": INK}
    lines = [
        statement("graph", label=title, labelloc="t", rankdir=direction, pad=0.2, **font),
        statement("node", style="filled", fillcolor="white", color=INK, fontsize=12, **font),
        statement("edge", color=INK, fontsize=10, **font),
        *statements,
    ]
    return f"digraph {literal(name)} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def statement(subject: str, **attributes: object) -> str:
    return f"{subject} [{', '.join(f'{key}={literal(str(value))}' for key, value in attributes.items())}]"


def literal(text: str) -> str:
    """Graphviz reads entities and backslashes even in a plain string, and copies control characters into its XML."""
    printable = "".join(char if char.isprintable() or char == "\n" else " " for char in text)
    escaped = printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'


def wrapped(text: str, width: int = _WIDTH) -> str:
    lines = [part for line in text[: 2 * width * _MOST_LINES].splitlines() for part in textwrap.wrap(line, width)]
    return "\n".join(lines[:_MOST_LINES]) + ("…" if len(lines) > _MOST_LINES else "")


def look(label: str, state: str, remark: str = "") -> dict[str, object]:
    """The state is also spelled out, for those who cannot tell the colours apart."""
    fill, line = _COLOURS.get(state, _IDLE)
    text = f"{wrapped(label)}\n({state.replace('_', ' ')}{remark})"
    return {"label": text, "fillcolor": fill, "color": line, "penwidth": 3 if state in _BUSY else 1.2, "class": state}

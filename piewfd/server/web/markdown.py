"""Renders agents' Markdown as elements for the web page. These functions block.

An element is `[tag, attributes, *children]`, and a child is an element or a string, which the page makes a text node.
The parser chooses every tag and attribute name. The only address is a link's, which is http, https or mailto.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from piewf_protocol.base import Json
from piewf_protocol.formats import strip_escapes
from piewf_protocol.tree import Artifact
from piewfd.views.agents import Block, Transcript

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

_MAX_LENGTH = 400_000
_MAX_CPU_SECONDS = 0.5
_MAX_TOKENS = 50_000
_MAX_DEPTH = 20
_LINK = re.compile("https?://|mailto:", re.IGNORECASE)
_NOT_EMPHASIS = re.compile(
    r""" _+ | \*{4,} | (?<=\w) \*+ (?=\w)
       | (?<![\w`]) \*\* (?=/|\.\w) | (?<=/) \*\* (?![\w`])  # a whole segment of a path
       | (?<=/) \* (?!\*) | (?<!\*) \* (?=/|\.\w) """,
    re.ASCII | re.VERBOSE,
)
"""CommonMark would take these for emphasis, and drop them from `__init__.py`, `a**2 + b**2` and `**/dist/**`."""


class _TooComplex(Exception):
    """A text exceeds a limit, and is shown as it was written."""


def render(kind: str, source: Artifact | Transcript, redact: Callable[[str], str] = str) -> list[Json] | None:
    """Return the elements of a transcript or of a Markdown result, or None for a text that is shown as it is."""
    if kind not in ("transcript", "result") or source.format != "md":
        return None
    blocks = source.blocks if isinstance(source, Transcript) else (Block("markdown", source.text),)
    if sum(len(block.text) for block in blocks) > _MAX_LENGTH:
        return None
    parser, deadline, elements = _parser(), time.thread_time() + _MAX_CPU_SECONDS, []
    for style, written in blocks:
        # Redaction comes before parsing, which could split a secret between elements.
        elements += _render_block(parser, Block(style, redact(strip_escapes(written))), deadline)
    return elements or None


def _render_block(parser: "MarkdownIt", block: Block, deadline: float) -> list[Json]:
    style, text = block
    if style == "speaker":
        return [["h3", {"class": f"speaker {text.lower()}"}, text]]
    if style == "markdown" and text.count("|") < _MAX_TOKENS // 3:  # No limit is checked within a table's row.
        with suppress(_TooComplex):
            if not _has_ragged_table(tokens := parser.parse(text, {"deadline": deadline}), text):
                return _elements(tokens)
    return [["pre", {}, text.rstrip()] if style == "code" else ["p", {}, text]]


@cache
def _parser() -> "MarkdownIt":
    """Return the parser. It raises `_TooComplex` at any limit, such as the `deadline` in a parse's environment."""
    from markdown_it import MarkdownIt

    def check_limits(state: Json, *_: object) -> bool:
        if state.level > _MAX_DEPTH or len(state.tokens) > _MAX_TOKENS or time.thread_time() > state.env["deadline"]:
            raise _TooComplex
        return False

    # The library drops what is nested beyond `maxNesting`. References would repeat one long address in many links.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 2 * _MAX_DEPTH})
    parser.enable("table").disable(["image", "reference"])
    parser.validateLink = lambda url: bool(_LINK.match(url))  # type: ignore[method-assign]
    parser.block.ruler.before("table", "limits", check_limits, {"alt": ["paragraph", "blockquote"]})
    parser.inline.ruler.before("text", "limits", check_limits)
    parser.inline.ruler.before("emphasis", "not_emphasis", _keep_literal)
    parser.parse("text", {"deadline": float("inf")})  # The first parse compiles the rules, which is not thread-safe.
    return parser


def _keep_literal(state: "StateInline", silent: bool) -> bool:
    """Consume underscores or asterisks that belong to code, as ordinary text."""
    if found := _NOT_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pos = found.end()
        if not silent:
            state.pending += found[0]
    return bool(found)


def _has_ragged_table(tokens: "list[Token]", text: str) -> bool:
    """Tell whether a table's rows differ in length. The parser drops extra cells, and adds any that are missing."""
    lines = re.split(r"\r\n?|\n", text)
    tables = (lines[slice(*token.map)] for token in tokens if token.type == "table_open" and token.map)
    return any(len({row.replace("\\|", "_").strip(" \t>")[1:-1].count("|") for row in rows}) > 1 for rows in tables)


def _elements(tokens: "list[Token]") -> list[Json]:
    """Nest the parser's flat list of tokens."""
    stack: list[list[Json]] = [[]]
    for token in tokens:
        if len(stack) > 2 * _MAX_DEPTH:  # Emphasis is nested only after parsing.
            raise _TooComplex
        if token.nesting == 1:
            stack.append(["h3" if token.type == "heading_open" else token.tag, token.attrs])
        elif token.nesting == -1:
            stack[-2].append(stack.pop())
        elif token.type == "inline":
            stack[-1] += _elements(token.children or [])
        elif token.type in ("softbreak", "hardbreak"):
            stack[-1].append("\n")
        elif token.tag:
            stack[-1].append(["pre" if token.block and token.tag == "code" else token.tag, {}, token.content])
        elif token.content:
            stack[-1].append(token.content)
    return stack[0]

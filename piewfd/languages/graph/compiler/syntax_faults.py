"""What to say when DOT text does not parse. Most such text is good DOT that is outside the subset."""

import re

from piewfd.languages.graph.compiler.findings import quoted
from piewfd.languages.graph.compiler.masks import is_masked, unmask

_OUTLINE = "Write `digraph NAME { ... }`."
_QUOTE = 'Put the value in double quotes, and write a quote inside it as \\".'
_SPELLINGS = {
    "NAME": "a name",
    "KEY": "an attribute",
    "STRING": "a value",
    "EQUAL": "`=`",
    "COMMA": "`,`",
    "LBRACE": "`{`",
    "RBRACE": "`}`",
    "RSQB": "`]`",
}


def explain(text: str, offset: int, expected: set[str]) -> tuple[str, str]:
    """The message and the fix. `expected` names the terminals that could have come at the offset."""
    rest, last = text[offset : offset + 200], text[:offset].rstrip()[-1:]
    word = re.match(r"\w+|\S*", rest)
    found = quoted(unmask(word[0]) if word else "")
    if "DIGRAPH" in expected:
        if rest.startswith("strict"):
            return "A workflow cannot be `strict`.", "Remove the word."
        return (f"A workflow begins with `digraph`, not {found}." if rest else "There is no graph here."), _OUTLINE
    if not rest.strip():
        return "The file ends before the graph does.", "Close each `[` and `{`."
    if is_masked(rest[0]):
        return "A template puts more than a word outside quotes.", "Put it in quotes, or add `| safe` if it is DOT."
    if rest.startswith("/*"):
        return "A comment is not closed.", "End it with `*/`."
    if rest.startswith("#"):
        return "A comment cannot begin with `#`.", "Use `//`."
    if rest.startswith("--"):
        return "Edges have a direction.", "Write `->`."
    if expected <= {"$END", "<END-OF-FILE>"}:
        return f"{found} comes after the end of the graph.", "A file holds one graph. Look for a `}` too many."
    message, fix = _in_attributes(rest, expected) or _in_statements(rest, last, expected)
    wanted = " or ".join(spelling for name, spelling in _SPELLINGS.items() if name in expected)
    return message or f"Expected {wanted}, but found {found}.", fix


def _in_attributes(rest: str, expected: set[str]) -> tuple[str, str] | None:
    if "STRING" in expected:
        if rest.startswith("<"):
            return "A label cannot be HTML.", _QUOTE
        return ("A string is not closed." if rest.startswith('"') else ""), _QUOTE
    if "KEY" in expected:
        if rest.startswith("]"):
            return "A comma cannot follow the last attribute.", "Remove it."
        return "", "Write `key=value`, with no quotes around the key."
    if "COMMA" in expected:
        if re.match(r";|[\w.]+\s*=", rest):
            return "Attributes need a comma between them.", "Write `[a=1, b=2]`."
        return "", f"Close the list with `]`. {_QUOTE}"
    if expected == {"EQUAL"}:
        return ("A key cannot hold `-`.", "Write `_`.") if rest.startswith("-") else ("", "Write `key=value`.")
    return None


def _in_statements(rest: str, last: str, expected: set[str]) -> tuple[str, str]:
    match rest[0]:
        case "{" if last == "h" and expected == {"NAME"}:
            return "The graph has no name.", _OUTLINE
        case "{":
            return "Nodes cannot be grouped with `{ }`.", "Write an edge for each, or `subgraph NAME { ... }`."
        case '"':
            return "A name cannot be in quotes.", "Use letters, digits and `_`, and put other text in `label`."
        case ":":
            return "Nodes have no ports.", "Remove the `:` and what follows it."
        case "[" if last == "]":
            return "A statement has one list of attributes.", "Join the two with a comma."
        case ";" if last == "}":
            return "A `;` cannot follow a subgraph.", "Remove it."
        case ".":
            return "A `.` can only be in a key inside `[...]`.", "Write `_` in a name, or `graph [a.b=value]`."
    return "", "A statement is `a [key=value]` or `a -> b`. A name has letters, digits and `_`, and no digit first."

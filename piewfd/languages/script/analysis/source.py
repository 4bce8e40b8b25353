"""Check that a script's source is the body of an async function, parse it, and read its `meta` header.

Only QuickJS validates syntax; tree-sitter only supplies positions. Nothing here moves a line or runs any code.
"""

import re

import quickjs  # type: ignore[import-untyped]
import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewfd.languages.script.analysis.tree import COMPUTED, FUNCTIONS, Script, SyntaxNode, members, operands
from piewfd.languages.script.messages import Header, Limits
from piewfd.system import files

# A script must compile in both wrappers. A stray `}` can close either of them early, but no text is valid after both.
_WRAPPERS = (("({async script(){", "\n}})"), ("async function script(){", "\n}"))
_parser = Parser(Language(tree_sitter_javascript.language()))
_COMPILED = "compiled"
_POSITION = re.compile(r"<input>:(\d+)")
_TOO_DEEP = re.compile(r"stack overflow|call stack size")
_MODULE_SYNTAX = re.compile(r"\s*(import|export)\b")


def read(source: str, limits: Limits) -> Script:
    """Validate and parse a script. Raise `WorkflowError` for a syntax error."""
    if not source.removeprefix("\ufeff").strip():
        raise WorkflowError(Code.INVALID_SYNTAX, "The script is empty. Write the body of an async function.")
    meta, code = split_meta(normalize(source))
    _check_syntax(code, limits)
    # tree-sitter reads the `await` of `await (f)()` as a name, so it is replaced by the operator `void `.
    masked = bytearray(code)
    while True:
        root = _parse(bytes(masked))
        nodes = _walk(root)
        awaits = [syntax.node.start_byte for syntax in nodes if _is_await(syntax, code)]
        if not awaits:
            break
        for start in awaits:
            masked[start : start + 5] = b"void "
    if root.has_error:
        node = root
        while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
            node = inner
        raise _unsupported_syntax_error(node.start_point.row + 1)
    return Script(code, nodes, meta)


def normalize(source: str) -> bytes:
    """Encode the source without its byte order mark, with Unix line endings, and with a shebang commented out."""
    text = files.normalize_text(source)
    return ("//" + text[2:] if text.startswith("#!") else text).encode()


def check_rewritten(code: str, limits: Limits) -> None:
    """Raise if the rewritten code does not compile, as when tree-sitter has missed an automatic semicolon."""
    opening, closing = _WRAPPERS[0]
    if error_text := _compile_error(opening + code + closing, limits):
        raise _unsupported_syntax_error(_line_in(error_text))


def _compile_error(text: str, limits: Limits) -> str | None:
    """Compile `text` without running it, and return the syntax error, if any."""
    context = quickjs.Context()
    context.set_max_stack_size(limits.stack_bytes)
    try:
        context.get("eval")(f'throw "{_COMPILED}";{text}')  # Unlike `Context.eval`, this accepts a NUL.
    except quickjs.JSException as error:
        if not str(error).startswith(_COMPILED):
            return str(error)
    return None


def _check_syntax(code: bytes, limits: Limits) -> None:
    text = code.decode()
    errors = (_compile_error(opening + text + closing, limits) for opening, closing in _WRAPPERS)
    error_text = next(filter(None, errors), None)
    if error_text is None:
        return
    if _TOO_DEEP.search(error_text):
        raise WorkflowError(Code.INVALID_SYNTAX, "The script is nested too deeply to be read. Flatten it.")
    if line := _line_in(error_text):
        raise _syntax_failure(error_text, text, line)
    # QuickJS reports no line for an invalid regular expression.
    for syntax in _walk(_parse(code)):
        if syntax.type == "regex" and _compile_error(code[slice(*syntax.node.byte_range)].decode(), limits):
            raise _syntax_failure(f"Invalid regular expression: {error_text}", text, syntax.line)
    raise _syntax_failure(error_text, text, None)


def _line_in(error_text: str) -> int | None:
    position = _POSITION.search(error_text)
    return int(position[1]) if position else None


def _syntax_failure(error_text: str, text: str, line: int | None) -> WorkflowError:
    message = error_text.partition("\n")[0].replace("SyntaxError: ", "")
    lines = text.rstrip().split("\n")
    if line and line > len(lines):
        line, message = len(lines), "The script ends with an unmatched bracket, quote or comment"
    elif line and _MODULE_SYNTAX.match(lines[line - 1]):
        message = "A script cannot import or export, except for a leading `export const meta`. Use `return` instead"
    return WorkflowError(Code.INVALID_SYNTAX, f"{message[:1].upper()}{message[1:]}.", line)


def split_meta(code: bytes) -> tuple[dict[str, Json] | None, bytes]:
    """Split a leading `export const meta = {…}` from the script. Return its literal members and the remaining code.

    The declaration is never run. It is replaced by blank lines, so line numbers do not change.
    """
    first = next(iter(operands(_parse(code))), None) if b"export" in code else None
    if first is None or first.type != "export_statement" or first.has_error:
        return None, code
    declaration = first.child_by_field_name("declaration")
    if declaration is None or declaration.children[0].type != "const":
        return None, code
    whole, declarators = Script(code, []), operands(declaration)
    if [whole.text(each.children[0]) for each in declarators] != ["meta"]:
        return None, code
    value, (start, end) = declarators[0].child_by_field_name("value"), first.byte_range
    known = members(whole, value)[0] if value and value.type == "object" else {}
    meta = {key: member for key, member in known.items() if member is not COMPUTED}
    return meta, code[:start] + b"\n" * code.count(b"\n", start, end) + code[end:]


def header_of(meta: dict[str, Json]) -> Header:
    phases = meta["phases"] if isinstance(meta.get("phases"), list) else []
    titles = (_text(each.get("title") if isinstance(each, dict) else each) for each in phases)
    name, description, when_to_use = (_text(meta.get(key)) for key in ("name", "description", "whenToUse"))
    return Header(name, description, when_to_use, list(filter(None, titles)))


def _text(value: Json) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def _unsupported_syntax_error(line: int | None) -> WorkflowError:
    """Build the error for valid JavaScript that tree-sitter cannot parse correctly."""
    message = "This is valid JavaScript, but piewfd cannot analyze it. Write it more plainly, with semicolons."
    return WorkflowError(Code.INVALID_SYNTAX, message, line)


def _parse(code: bytes) -> Node:
    return _parser.parse(code.replace(b"\0", b" ")).root_node  # tree-sitter rejects a NUL in a string.


def _walk(root: Node) -> list[SyntaxNode]:
    """List the named nodes in source order, parents first. Tree-sitter would need a search to find a parent."""
    nodes = [parent := SyntaxNode(root, root.type, None, None, None)]
    cursor = root.walk()
    if not cursor.goto_first_child():
        return nodes
    while node := cursor.node:
        if node.is_named:
            function = parent if parent.type in FUNCTIONS else parent.function
            nodes.append(syntax := SyntaxNode(node, node.type, cursor.field_name, parent, function))
            if cursor.goto_first_child():
                parent = syntax
                continue
        while not cursor.goto_next_sibling():
            if parent.parent is None:
                return nodes
            cursor.goto_parent()
            parent = parent.parent
    return nodes


def _is_await(syntax: SyntaxNode, code: bytes) -> bool:
    if syntax.type == "identifier":
        return code[syntax.node.start_byte : syntax.node.end_byte] == b"await"
    return syntax.type == "await_expression"

"""From a user's text to a script that is known to be the body of an async function.

The engine alone judges syntax; tree-sitter only supplies positions. Nothing here moves a line or runs any code.
"""

import re
from functools import lru_cache

import quickjs  # type: ignore[import-untyped]

from piewf_protocol.errors import Code, WorkflowError
from piewfd.programs.script.limits import Limits
from piewfd.programs.script.tree import Script, operands, parse, walk

# A stray `}` can end a method only if `,` or `}` follows it, and a declaration only if neither does.
_WRAPPERS = (("({async script(){", "\n}})"), ("async function script(){", "\n}"))
_COMPILED = "compiled"
_POSITION = re.compile(r"<input>:(\d+)")
_MODULE_SYNTAX = re.compile(r"\s*(import|export)\b")


@lru_cache(maxsize=1)  # a script is outlined and then started
def read(source: str, limits: Limits) -> Script:
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    if not text.strip():
        raise WorkflowError(Code.INVALID_SYNTAX, "The script is empty. Write the body of an async function.")
    if text.startswith("#!"):
        text = "//" + text[2:]
    code = _without_meta(text.encode())
    _check(code, limits)
    return Script.of(code)


def _without_meta(code: bytes) -> bytes:
    if b"export" not in code:
        return code
    first = next(iter(operands(parse(code))), None)
    if first is None or first.type != "export_statement" or first.has_error:
        return code
    declaration = first.child_by_field_name("declaration")
    if declaration is None or declaration.children[0].type != "const":
        return code
    names = [declarator.children[0] for declarator in operands(declaration)]
    if [code[name.start_byte : name.end_byte] for name in names] != [b"meta"]:
        return code
    start, end = first.byte_range
    return code[:start] + b"\n" * code.count(b"\n", start, end) + code[end:]


def _check(code: bytes, limits: Limits) -> None:
    context = quickjs.Context()
    context.set_max_stack_size(limits.stack_bytes)
    evaluate = context.get("eval")  # unlike `Context.eval`, it takes a NUL

    def complaint(text: str) -> str | None:
        try:
            evaluate(f'throw "{_COMPILED}";{text}')
        except quickjs.JSException as error:
            if not str(error).startswith(_COMPILED):
                return str(error)
        return None

    text = code.decode()
    for opening, closing in _WRAPPERS:
        if said := complaint(opening + text + closing):
            if position := _POSITION.search(said):
                raise _refusal(said, text, int(position[1]))
            # The engine does not say where a regular expression is wrong.
            patterns = (site.node for site in walk(parse(code)) if site.type == "regex")
            wrong = next((node for node in patterns if complaint(code[slice(*node.byte_range)].decode())), None)
            if wrong:
                raise _refusal(f"Invalid regular expression: {said}", text, wrong.start_point.row + 1)
            raise _refusal(said, text, None)


def _refusal(said: str, text: str, line: int | None) -> WorkflowError:
    message = said.partition("\n")[0].replace("SyntaxError: ", "")
    lines = text.rstrip().split("\n")
    if "stack" in message and ("overflow" in message or "exceeded" in message):
        message = "The script is nested too deeply to be read"
    elif line and line > len(lines):
        line, message = len(lines), "The script ends too soon: a bracket, quote or comment has no partner"
    elif line and _MODULE_SYNTAX.match(lines[line - 1]):
        message = "A script cannot import or export, but for a leading `export const meta`. Use `return` for its value"
    return WorkflowError(Code.INVALID_SYNTAX, f"{message[:1].upper()}{message[1:]}.", line)

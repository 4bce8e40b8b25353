"""From a user's text to a script that is known to be the body of an async function.

The engine alone judges syntax; tree-sitter only supplies positions. Nothing here moves a line or runs any code.
"""

import re

import quickjs  # type: ignore[import-untyped]

from piewf_protocol.errors import Code, WorkflowError
from piewfd.languages.script.analysis.header import split_meta
from piewfd.languages.script.analysis.tree import Script, parse, too_unusual, walk
from piewfd.languages.script.limits import Limits
from piewfd.system import files

# A stray `}` can end a method only if `,` or `}` follows it, and a declaration only if neither does.
_WRAPPERS = (("({async script(){", "\n}})"), ("async function script(){", "\n}"))
_COMPILED = "compiled"
_POSITION = re.compile(r"<input>:(\d+)")
_TOO_DEEP = re.compile(r"stack overflow|call stack size")
_MODULE_SYNTAX = re.compile(r"\s*(import|export)\b")


def read(source: str, limits: Limits) -> Script:
    if not source.removeprefix("\ufeff").strip():
        raise WorkflowError(Code.INVALID_SYNTAX, "The script is empty. Write the body of an async function.")
    meta, code = split_meta(plain(source))
    _check(code, _Judge(limits))
    return Script.of(code, meta)


def plain(source: str) -> bytes:
    """However it was saved."""
    text = files.plain(source)
    return ("//" + text[2:] if text.startswith("#!") else text).encode()


def check_rewritten(code: str, limits: Limits) -> None:
    """Where tree-sitter missed an automatic semicolon, a hook's brackets span two statements and do not compile."""
    opening, closing = _WRAPPERS[0]
    if said := _Judge(limits).complaint(opening + code + closing):
        raise too_unusual(_line_in(said))


class _Judge:
    def __init__(self, limits: Limits) -> None:
        context = quickjs.Context()
        context.set_max_stack_size(limits.stack_bytes)
        self._evaluate = context.get("eval")  # unlike `Context.eval`, it takes a NUL

    def complaint(self, text: str) -> str | None:
        """Compiles all of `text`, and stops before its first statement."""
        try:
            self._evaluate(f'throw "{_COMPILED}";{text}')
        except quickjs.JSException as error:
            if not str(error).startswith(_COMPILED):
                return str(error)
        return None


def _check(code: bytes, judge: _Judge) -> None:
    text = code.decode()
    said = next(filter(None, (judge.complaint(opening + text + closing) for opening, closing in _WRAPPERS)), None)
    if said is None:
        return
    if _TOO_DEEP.search(said):
        raise WorkflowError(Code.INVALID_SYNTAX, "The script is nested too deeply to be read. Flatten it.")
    if line := _line_in(said):
        raise _refusal(said, text, line)
    # The engine does not say where a regular expression is wrong.
    for spot in walk(parse(code)):
        if spot.type == "regex" and judge.complaint(code[slice(*spot.node.byte_range)].decode()):
            raise _refusal(f"Invalid regular expression: {said}", text, spot.node.start_point.row + 1)
    raise _refusal(said, text, None)


def _line_in(said: str) -> int | None:
    position = _POSITION.search(said)
    return int(position[1]) if position else None


def _refusal(said: str, text: str, line: int | None) -> WorkflowError:
    message = said.partition("\n")[0].replace("SyntaxError: ", "")
    lines = text.rstrip().split("\n")
    if line and line > len(lines):
        line, message = len(lines), "A bracket, quote or comment has no partner by the end of the script"
    elif line and _MODULE_SYNTAX.match(lines[line - 1]):
        message = "A script cannot import or export, but for a leading `export const meta`. Use `return` for its value"
    return WorkflowError(Code.INVALID_SYNTAX, f"{message[:1].upper()}{message[1:]}.", line)

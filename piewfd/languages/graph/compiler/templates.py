"""MiniJinja templates. A file is rendered once, whole, and what is put into it comes out masked."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from piewf_protocol.base import Json
from piewfd.languages.graph.compiler.findings import Fault, Findings, Place, quoted

_TAG = re.compile(r"\{[{%]|(?<!\$)\{#")
# Blocks and comments add and remove lines. So the line after one is marked with its number, where that moves no space.
_AFTER_BLOCK = re.compile(r"[%#]\}[ \t]*+\n\s*+(?!\{[%#]|\{\{-|\Z)")
_MARK = re.compile("\uffff(\\d{0,9})\uffff")
_EMPTY_MARK = "\uffff\uffff"
_CODE = re.compile(r"\{[{%](.*?)(?:[%}]\}|\Z)", re.DOTALL)
_INPUT = re.compile(r"""\binputs\b(?:\.(\w++)|\[["']([^"'\]]*+)["']\])?""")


@dataclass(frozen=True)
class Rendered:
    text: str
    place_of: Callable[[int], Place]


class Templates(ExitStack):
    """Starts the renderer when it first meets a tag, and ends it on exit."""

    def __init__(self, inputs: dict[str, Json], findings: Findings) -> None:
        super().__init__()
        self._inputs = inputs
        self._findings = findings
        self._named: set[str] = set()
        """The inputs that the templates name, on any path through them. "" is a use of them all."""
        self._renderer: subprocess.Popen[bytes] | None = None

    def render(self, template: str, start: Place, **variables: Json) -> Rendered:
        """`start` is where the template's first line is."""

        def place_of(line: int) -> Place:
            return Place(start.file, (start.line or 1) + line - 1)

        if not _TAG.search(template):
            return Rendered(template, place_of)
        self._named.update("".join(names) for code in _CODE.findall(template) for names in _INPUT.findall(code))
        answer = self._ask(_marked(template), {"inputs": self._inputs, **variables})
        if "text" not in answer:
            message, fix = self._explain(answer["kind"], answer["detail"] or answer["kind"])
            raise Fault("template", place_of(answer["line"] or 1), message, fix)
        self._findings.spend(max(0, len(answer["text"]) - len(template)), start)
        lines = _source_lines(answer["text"])
        return Rendered(_MARK.sub("", answer["text"]), lambda line: place_of(lines[line - 1]))

    def warn_of_unread(self, given: Iterable[str], place: Place) -> None:
        for name in given:
            if self._named.isdisjoint((name, "")):
                near = self._findings.suggest(name, sorted(self._named))
                fix = f"{near}Read it with {{{{ inputs.NAME }}}}, or leave it out."
                self._findings.warn("input_unused", place, f"No template reads the input {quoted(name)}.", fix)

    def _ask(self, template: str, variables: dict[str, Json]) -> dict[str, Json]:
        if self._renderer is None:
            command = [sys.executable, "-P", "-m", "piewfd.languages.graph.compiler.renderer"]
            pipe = subprocess.PIPE
            self.enter_context(suppress(BrokenPipeError))
            self._renderer = self.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            )
        assert self._renderer.stdin and self._renderer.stdout
        with suppress(BrokenPipeError):
            self._renderer.stdin.write(json.dumps([template, variables]).encode() + b"\n")
            self._renderer.stdin.flush()
        line = self._renderer.stdout.readline()
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        self.close()
        self._renderer = None
        return {"kind": "Crash", "detail": None, "line": None}

    def _explain(self, kind: str, detail: str) -> tuple[str, str]:
        literal = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."
        if kind in ("OutOfFuel", "Crash"):
            return "The template loops, nests or expands too much.", "Leave that work to a command node."
        if kind != "UndefinedError":
            return f"The template is wrong: {detail}.", f"Use 'single quotes' inside a tag. {literal}"
        if missing := re.match(r"`inputs\.(\w+)`", detail):
            near = self._findings.suggest(missing[1], self._inputs)
            fix = f"{near}Pass it at launch, set it in [run.inputs], or add `| default('...')`."
            return f"The input `{missing[1]}` was not given.", fix
        if detail.startswith("`env"):
            return "A graph's templates cannot read `env`.", "Pass the value as an input, or use $NAME in a script."
        return f"The template is wrong: {detail}.", f"A template can read `goal` and `inputs.NAME`. {literal}"


def _marked(template: str) -> str:
    line, counted = 1, 0

    def number(found: re.Match[str]) -> str:
        nonlocal line, counted
        line, counted = line + template.count("\n", counted, found.end()), found.end()
        return f"{found[0]}\uffff{line}\uffff"

    # A shell's `${#list[@]}` does not open a comment.
    return _AFTER_BLOCK.sub(number, template).replace("${#", f"${{{_EMPTY_MARK}#")


def _source_lines(rendered: str) -> list[int]:
    lines = [0]
    for line in rendered.split("\n"):
        numbers = [int(number) for number in _MARK.findall(line) if number]
        lines.append(numbers[-1] if numbers else lines[-1] + 1)
    return lines[1:]

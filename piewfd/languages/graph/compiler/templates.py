"""Render a graph's MiniJinja templates. Each file is rendered once, as a whole, and inserted values are masked."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from piewf_protocol.base import Json
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location, quoted

_TAG = re.compile(r"\{[{%]|(?<!\$)\{#")
# Blocks and comments add and remove lines, so the line after one gets a marker with its source line number, unless
# the marker would change how whitespace is trimmed.
_AFTER_BLOCK = re.compile(r"[%#]\}[ \t]*+\n\s*+(?!\{[%#]|\{\{-|\Z)")
_LINE_MARKER = re.compile("\uffff(\\d{0,9})\uffff")
_EMPTY_MARKER = "\uffff\uffff"
_CODE = re.compile(r"\{[{%](.*?)(?:[%}]\}|\Z)", re.DOTALL)
_INPUT = re.compile(r"""\binputs\b(?:\.(\w++)|\[["']([^"'\]]*+)["']\])?""")


class Templates(ExitStack):
    """A template renderer for one compilation. Its subprocess starts at the first tag, and ends on exit."""

    def __init__(self, inputs: dict[str, Json], diagnostics: Diagnostics) -> None:
        super().__init__()
        self._inputs = inputs
        self._diagnostics = diagnostics
        self._used_inputs: set[str] = set()
        """The inputs that any template mentions, even in a branch not taken. "" means that all of `inputs` is used."""
        self._renderer: subprocess.Popen[bytes] | None = None

    def render(self, template: str, start: Location, **variables: Json) -> tuple[str, Callable[[int], Location]]:
        """Return the rendered text and a map from its lines to the source, or raise `CompileError`."""
        if not _TAG.search(template):
            return template, start.at_line
        self._used_inputs.update("".join(names) for code in _CODE.findall(template) for names in _INPUT.findall(code))
        response = self._request(_insert_line_markers(template), {"inputs": self._inputs, **variables})
        if "text" not in response:
            message, fix = self._explain(response["kind"], response["detail"] or response["kind"])
            raise CompileError("template", start.at_line(response["line"] or 1), message, fix)
        self._diagnostics.add_size(max(0, len(response["text"]) - len(template)), start)
        lines = _source_lines(response["text"])
        return _LINE_MARKER.sub("", response["text"]), lambda line: start.at_line(lines[line - 1])

    def warn_of_unused_inputs(self, given: Iterable[str], location: Location) -> None:
        for name in given:
            if self._used_inputs.isdisjoint((name, "")):
                near = self._diagnostics.suggest(name, sorted(self._used_inputs))
                fix = f"{near}Read it with {{{{ inputs.NAME }}}}, or leave it out."
                self._diagnostics.warn("input_unused", location, f"No template reads the input {quoted(name)}.", fix)

    def _request(self, template: str, variables: dict[str, Json]) -> dict[str, Json]:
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
        raw_hint = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."
        if kind in ("OutOfFuel", "Crash"):
            return "The template loops, nests or expands too much.", "Leave that work to a command node."
        if kind != "UndefinedError":
            return f"The template is wrong: {detail}.", f"Use 'single quotes' inside a tag. {raw_hint}"
        if missing := re.match(r"`inputs\.(\w+)`", detail):
            near = self._diagnostics.suggest(missing[1], self._inputs)
            fix = f"{near}Pass it at launch, set it in [run.inputs], or add `| default('...')`."
            return f"The input `{missing[1]}` was not given.", fix
        if detail.startswith("`env"):
            return "A graph's templates cannot read `env`.", "Pass the value as an input, or use $NAME in a script."
        return f"The template is wrong: {detail}.", f"A template can read `goal` and `inputs.NAME`. {raw_hint}"


def _insert_line_markers(template: str) -> str:
    line, counted = 1, 0

    def number(found: re.Match[str]) -> str:
        nonlocal line, counted
        line, counted = line + template.count("\n", counted, found.end()), found.end()
        return f"{found[0]}\uffff{line}\uffff"

    # A shell's `${#list[@]}` does not open a comment.
    return _AFTER_BLOCK.sub(number, template).replace("${#", f"${{{_EMPTY_MARKER}#")


def _source_lines(rendered: str) -> list[int]:
    lines = [0]
    for line in rendered.split("\n"):
        numbers = [int(number) for number in _LINE_MARKER.findall(line) if number]
        lines.append(numbers[-1] if numbers else lines[-1] + 1)
    return lines[1:]

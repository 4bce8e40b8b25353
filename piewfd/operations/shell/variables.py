"""Substitutes `{{ env.NAME }}` in templated commands. A value may be secret, so it never enters a command's source."""

import re
from collections.abc import Iterator, Mapping

from piewf_protocol.errors import Code, WorkflowError

_VARIABLE = re.compile(r"\{\{ env\.(\w+) \}\}")
_PREFIX = "PIEWF_ENV_"

# As much of bash as it takes to tell where it expands nothing.
_IN_QUOTES = re.compile(r'\\.|\$\(|"', re.DOTALL)
_IN_CODE = re.compile(
    r"""\\. | [()"\n] | <<< | (?<![^\s;&|(])\#[^\n]*
      | \$'(?P<escaped>(?:[^'\\]|\\.)*+)' | '(?P<single>[^']*+)'
      | <<-?[ \t]*+(?P<quote>['"\\]?)(?P<delimiter>(?<=['"])[^'"\n]++|[A-Za-z_][\w.-]*+)['"]?""",
    re.VERBOSE | re.DOTALL,
)


def values_in(text: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the text refers to, or raise if one is not set."""
    names = _VARIABLE.findall(text)
    if missing := [name for name in names if name not in env]:
        message = f"The configuration uses env.{missing[0]}, which is not set. Export it, and retry the run."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    return {name: env[name] for name in names}


def filled(text: str, env: Mapping[str, str]) -> str:
    """Replace each placeholder with its value. This is for text that is not run as code."""
    values = values_in(text, env)
    return _VARIABLE.sub(lambda found: values[found[1]], text)


def by_reference(script: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Rewrite a bash script to read each value, as one word, from a variable. Return it and those variables."""
    if not (values := values_in(script, env)):
        return script, {}
    parts, done = [], 0
    for start, end, opening in _literal_spans(script):
        parts += [_with_references(script[done:start]), _with_references(script[start:end], opening)]
        done = end
    return "".join([*parts, _with_references(script[done:])]), {_PREFIX + name: value for name, value in values.items()}


def _with_references(text: str, opening: str = "") -> str:
    if opening == "<<" and (found := _VARIABLE.search(text)):
        message = f"env.{found[1]} is in a here-document that expands nothing. Take the quotes off its delimiter."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    # This form is one word alike in double quotes, outside them and in a here-document.
    reference = rf'${{{_PREFIX}\1+"${_PREFIX}\1"}}'
    return _VARIABLE.sub(f"'{reference}{opening}" if opening else reference, text)


def _literal_spans(script: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the opening token of each span in which bash expands nothing."""
    at, nesting, documents = 0, [""], list[re.Match[str]]()
    while found := (_IN_QUOTES if nesting[-1] == '"' else _IN_CODE).search(script, at):
        at, token = found.end(), found[0]
        if (nesting[-1], token) in (('"', '"'), ("(", ")")):
            nesting.pop()
        elif token in ('"', "(", "$("):
            nesting.append(token[-1])
        elif found.lastgroup in ("single", "escaped"):
            yield *found.span(found.lastgroup), "'" if found.lastgroup == "single" else "$'"
        elif found.lastgroup == "delimiter":
            documents.append(found)
        while token == "\n" and documents:
            document = documents.pop(0)
            if last := re.compile(rf"^\t*{re.escape(document['delimiter'])}$", re.MULTILINE).search(script, at):
                if document["quote"]:
                    yield at, last.start(), "<<"
                at = last.end()

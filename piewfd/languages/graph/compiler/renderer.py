"""The subprocess that renders templates. It reads one JSON request per line and writes one JSON response per line.

It is a separate process because a deeply nested expression or value overflows MiniJinja's stack.
"""

import json
import resource
import shlex
import sys

import minijinja

from piewfd.languages.graph.compiler.masks import mask

_FUEL = 1_000_000
_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 20, resource.RLIMIT_AS: 1 << 30}


class _Inputs(dict[str, object]):
    """A dict that hides its methods, so that a missing input named `items` or `copy` is reported as missing."""

    def __getattribute__(self, name: str) -> object:
        if name.startswith("__"):
            return super().__getattribute__(name)
        raise AttributeError(name)


def main() -> None:
    for kind, limit in _LIMITS.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling), ceiling))
    environment = minijinja.Environment(
        undefined_behavior="strict",
        keep_trailing_newline=True,
        fuel=_FUEL,
        finalizer=_finalize,
        filters={"quote": lambda value: shlex.quote(_to_text(value))},
    )
    environment.remove_global("debug")
    for line in sys.stdin:
        template, variables = json.loads(line)
        variables["inputs"] = _Inputs(variables["inputs"])
        try:
            response: dict[str, object] = {"text": environment.render_str(template, **variables)}
        except minijinja.TemplateError as error:
            response = {"kind": error.kind, "detail": error.detail, "line": error.line}
        except TypeError:
            response = {"kind": "UndefinedError", "detail": "it prints a function", "line": None}
        print(json.dumps(response), flush=True)


def _finalize(value: object) -> str:
    """Convert a value that a template prints to text, and mask it unless it is marked `safe`."""
    return str(value) if hasattr(value, "__html__") else mask(_to_text(value))


def _to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, _Inputs):
        value = dict.copy(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=list)


if __name__ == "__main__":
    main()

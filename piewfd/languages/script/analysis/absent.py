"""The globals that a script lacks, because they would let it reach outside or differ on replay."""

from collections.abc import Iterator

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.names import free_mentions
from piewfd.languages.script.analysis.tree import Script, Spot

_CLOCK = 'Pass the time in args, or take it from shell("date").'
_TIMER = 'To wait, use await shell("sleep 1").'
_NETWORK = "Reach the network through shell() or agent()."
_MODULE = "A script is one file that ends in `return`; run other code through shell()."
_CODE = "Code cannot be made at run time; parse data with JSON.parse()."
_MEMORY = "Use an ordinary variable, Map or ArrayBuffer."
_RANDOM = 'Pass a seed in args, or take one from shell("od -An -N4 -tu4 /dev/urandom").'

ADVICE = {
    "Atomics": _MEMORY,
    "Date": _CLOCK,
    "FinalizationRegistry": _MEMORY,
    "Function": _CODE,
    "Intl": "Use localeCompare(), toFixed() or padStart().",
    "Math.random": _RANDOM,
    "SharedArrayBuffer": _MEMORY,
    "WeakRef": _MEMORY,
    "WebAssembly": _CODE,
    "WebSocket": _NETWORK,
    "XMLHttpRequest": _NETWORK,
    "console": "Use log(message).",
    "crypto": _RANDOM,
    "eval": _CODE,
    "exports": _MODULE,
    "fetch": _NETWORK,
    "module": _MODULE,
    "performance": _CLOCK,
    "process": "Pass values in args, or read the environment through shell().",
    "queueMicrotask": "Use Promise.resolve().then(callback).",
    "require": _MODULE,
    "setImmediate": _TIMER,
    "setInterval": _TIMER,
    "setTimeout": _TIMER,
}
"""What to use instead of each."""

_CLAUDE_HAS = ("Date", "console", "setTimeout")

ABSENT: dict[Dialect, dict[str, str]] = {
    "pi": ADVICE,
    "claude": {"Date.now": _CLOCK} | {name: advice for name, advice in ADVICE.items() if name not in _CLAUDE_HAS},
}

_ROOTS = {name.partition(".")[0] for name in ADVICE}


def absent_mentions(script: Script, dialect: Dialect) -> Iterator[tuple[str, Spot]]:
    """Each absent global that the script names, and the expression that does."""
    for name, spot in free_mentions(script, _ROOTS):
        if name in ABSENT[dialect]:
            yield name, spot
        elif spot.parent and spot.parent.type == "member_expression":
            path = script.text(spot.parent.node)
            if path in ABSENT[dialect]:
                yield path, spot.parent

"""One script in a QuickJS context of its own.

Nothing but JSON text crosses the boundary, and the script never calls out: what it says waits in an outbox until
every job has run. One CPU budget covers all of that. Each step is returned as one or more batches of sayings.
"""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
import orjson
import quickjs  # type: ignore[import-untyped]

from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import GENERATED, Code, Failure
from piewfd.engine.program import Fault, Threw
from piewfd.languages.script.analysis.absent import ABSENT
from piewfd.languages.script.analysis.rewrite import HOOKS
from piewfd.languages.script.limits import Limits
from piewfd.languages.script.messages import Start

Batch = msgspec.Raw | list[Threw]

_BATCH_LENGTH = 1024 * 1024
_NEARLY_FULL = 0.9
_PINNED = "Error, Promise, ReferenceError, String, Symbol"
"""Globals that the runtime keeps, even if the script assigns to them."""
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)
# `JSON.stringify` escapes a surrogate only when it is alone. An escaped backslash is matched to be stepped over.
_LONE_SURROGATE = re.compile(r"\\\\|\\u(d[89a-f]..)")


def _link(folder: Path) -> str:
    """The runtime's modules as one expression, since the engine cannot import. They share their top-level names."""
    modules = {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.js"))}
    order = TopologicalSorter({name: _IMPORT.findall(text) for name, text in modules.items()}).static_order()
    body = "".join(_EXPORT.sub("", _IMPORT.sub("", modules[name])) for name in order)
    return f'(({_PINNED}) => {{"use strict";{body}return entry;}})({_PINNED})'


_RUNTIME = _link(Path(__file__).with_name("runtime"))


class Sandbox:
    def __init__(self, code: str, limits: Limits) -> None:
        self._code = code
        self._limits = limits
        self._deadline = 0.0
        self._lines = code.count("\n") + 1
        self._context = quickjs.Context()
        self._context.set_max_stack_size(limits.stack_bytes)
        # Stack traces name no files, so the runtime is told from the script by lying below its last line.
        entry = self._context.eval("\n" * (self._lines + 1) + _RUNTIME)
        self._advance, self._start, self._awaits = map(entry, ("advance", "start", "awaits"))
        self._resolve, self._reject = map(entry, ("resolve", "reject"))
        self._probe, self._conclude, self._take = map(entry, ("probe", "conclude", "take"))

    def start(self, opening: Start) -> list[Batch]:
        settings = {
            "advice": ABSENT[opening.dialect],
            "codes": list(Code),
            "dialect": opening.dialect,
            "functions": opening.functions,
            "hooksName": HOOKS,
            "lines": 0 if self._code.startswith(GENERATED) else self._lines,
            "outOfMemory": self._limits.out_of_memory().message,
            "path": opening.path,
            "valueLimit": VALUE_LIMIT,
        }
        opened = partial(self._drain, self._start, orjson.dumps(settings).decode(), self._code, opening.args)
        return _batches(*self._step(opening.reading, opened))

    def activate(
        self, resolutions: Sequence[tuple[int, str | Fault, BudgetSnapshot | None]], seconds: float
    ) -> tuple[int, list[Batch]]:
        """Gives how many it took before it had used `seconds`, or had said a batch's worth."""
        said: list[str] = []
        enough, length = time.monotonic() + seconds, 0
        for taken, (call, outcome, reading) in enumerate(resolutions):
            if taken and (time.monotonic() > enough or length > _BATCH_LENGTH or not self._is_awaited(call)):
                return taken, _batches(said)
            texts, failure = self._step(reading, partial(self._settle, call, outcome))
            said += texts
            length += sum(map(len, texts))
            if failure:
                return taken + 1, _batches(said, failure)
        return len(resolutions), _batches(said)

    def _is_awaited(self, call: int) -> bool:
        self._context.set_time_limit(self._limits.cpu_seconds)
        return bool(self._awaits(call))

    def _settle(self, call: int, outcome: str | Fault) -> None:
        if isinstance(outcome, Fault):
            self._drain(self._reject, call, msgspec.json.encode(outcome).decode())
        else:
            self._drain(self._resolve, call, outcome)

    def _step(self, reading: BudgetSnapshot | None, begin: Callable[[], None]) -> tuple[list[str], Failure | None]:
        """Gives lists of sayings as JSON, or else a failure that the script could not catch."""
        self._deadline = time.process_time() + self._limits.cpu_seconds
        try:
            if reading:
                self._run(self._advance, msgspec.json.encode(reading).decode())
            self._context.set_memory_limit(self._limits.heap_bytes)
            begin()
            self._drain(self._probe)
            self._context.set_memory_limit(2 * self._limits.heap_bytes)  # rendering is not the script's expense
            is_unsettled = self._run(self._conclude)
            if is_unsettled and self._heap_is_full():  # there was no room even for the error
                raise MemoryError
            return self._empty_outbox(), None
        except (TimeoutError, MemoryError, quickjs.JSException) as error:
            return [], self._explain(error)

    def _drain(self, action: Callable[..., None], *arguments: object) -> None:
        self._run(action, *arguments)
        while self._run(self._context.execute_pending_job):
            pass

    def _run(self, action: Callable[..., Any], *arguments: object) -> Any:
        remaining = self._deadline - time.process_time()
        if remaining <= 0:
            raise TimeoutError
        self._context.set_time_limit(remaining)  # the engine's own clock starts anew with each call
        return action(*arguments)

    def _heap_is_full(self) -> bool:
        return bool(self._context.memory()["malloc_size"] > _NEARLY_FULL * self._limits.heap_bytes)

    def _empty_outbox(self) -> list[str]:
        texts: list[str] = []
        room = 2 * self._limits.heap_bytes  # sayings can share one string inside the heap, but not outside it
        while text := self._run(self._take):
            room -= len(text)
            if room < 0:
                raise MemoryError
            texts.append(text)
        return texts

    def _explain(self, error: Exception) -> Failure:
        """Only what the script cannot catch comes this far."""
        said = str(error).partition("\n")[0]
        if isinstance(error, TimeoutError) or "interrupted" in said:
            return self._limits.out_of_time()
        if isinstance(error, MemoryError) or "out of memory" in said or self._heap_is_full():
            return self._limits.out_of_memory()
        return Failure(Code.SCRIPT_ERROR, f"The script could not go on: {said}")


def _batches(texts: list[str], failure: Failure | None = None) -> list[Batch]:
    if len(texts) > 1 and sum(map(len, texts)) <= _BATCH_LENGTH:
        texts = [f"[{','.join(text[1:-1] for text in texts)}]"]
    batches: list[Batch] = [_portable(text) for text in texts]
    return [*batches, [Threw(failure)]] if failure else batches or [[]]


def _portable(text: str) -> msgspec.Raw:
    """The same JSON without what strict readers refuse: lone surrogates, and integers wider than 64 bits."""
    if "\\ud" in text:
        text = _LONE_SURROGATE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    return msgspec.Raw(orjson.dumps(orjson.loads(text)))

"""Run one script in its own QuickJS context.

Only JSON text crosses the boundary, and the script never calls into Python. Its commands wait in an outbox until every
pending job has run, all under one CPU budget. An activation is returned as one or more batches of commands.
"""

import re
import time
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
import orjson
import quickjs  # type: ignore[import-untyped]

from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import GENERATED_HEADER, Code, Failure
from piewfd.engine.program import Fault, Threw
from piewfd.languages.script.analysis.names import REMOVED_GLOBALS
from piewfd.languages.script.analysis.rewrite import HOOKS
from piewfd.languages.script.messages import Limits, Start

Batch = msgspec.Raw | list[Threw]

_BATCH_LENGTH = 1024 * 1024
_NEARLY_FULL = 0.9
_CAPTURED_GLOBALS = "Error, Promise, ReferenceError, String, Symbol"
"""Globals whose original values the runtime keeps using, even if the script assigns to them."""
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)
# `JSON.stringify` escapes only lone surrogates. An escaped backslash is matched so that it is skipped.
_LONE_SURROGATE = re.compile(r"\\\\|\\u(d[89a-f]..)")


def _bundle_modules(folder: Path) -> str:
    """Concatenate the runtime's ES modules, in dependency order, into one expression that evaluates to `entry`.

    The Python binding of QuickJS installs no module loader, so `import` always fails there. The files are modules so
    that tsc can check them and Node can import them. Here their `import` lines and `export` keywords are removed, so
    they may use only `import {…} from "./file.js"` without `as`, and their top-level names must be unique.
    """
    modules = {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.js"))}
    order = TopologicalSorter({name: _IMPORT.findall(text) for name, text in modules.items()}).static_order()
    body = "".join(_EXPORT.sub("", _IMPORT.sub("", modules[name])) for name in order)
    return f'(({_CAPTURED_GLOBALS}) => {{"use strict";{body}return entry;}})({_CAPTURED_GLOBALS})'


_RUNTIME = _bundle_modules(Path(__file__).with_name("runtime"))


class Sandbox:
    """A script's QuickJS context, with limits on its CPU time, heap and stack."""

    def __init__(self, code: str, limits: Limits) -> None:
        self._code = code
        self._limits = limits
        self._deadline = 0.0
        self._lines = code.count("\n") + 1
        self._context = quickjs.Context()
        self._context.set_max_stack_size(limits.stack_bytes)
        # Stack traces have no file names, so the runtime is given line numbers past the script's last line.
        entry = self._context.eval("\n" * (self._lines + 1) + _RUNTIME)
        self._update_budget, self._start, self._awaits = map(entry, ("updateBudget", "start", "awaits"))
        self._resolve, self._reject = map(entry, ("resolve", "reject"))
        self._check_memory, self._finish, self._take = map(entry, ("checkMemory", "finish", "take"))

    def start(self, request: Start) -> list[Batch]:
        """Run the script until it first has to wait, and return its commands."""
        settings = {
            "alternatives": REMOVED_GLOBALS[request.dialect],
            "codes": list(Code),
            "dialect": request.dialect,
            "functions": request.functions,
            "hooksName": HOOKS,
            "lines": 0 if self._code.startswith(GENERATED_HEADER) else self._lines,
            "outOfMemory": self._limits.out_of_memory().message,
            "path": request.path,
            "primitives": request.primitives,
            "valueLimit": VALUE_LIMIT,
        }
        settings_json = msgspec.json.encode(settings).decode()
        return _to_batches(*self._step(request.budget, self._start, settings_json, self._code, request.args))

    def activate(
        self, resolutions: Sequence[tuple[int, str | Fault, BudgetSnapshot | None]], seconds: float
    ) -> tuple[int, list[Batch]]:
        """Deliver outcomes in order, and return how many were delivered and the resulting commands.

        Delivery stops early after `seconds`, once a batch is full, or at a call that the script is not waiting for.
        """
        commands: list[str] = []
        deadline, length = time.monotonic() + seconds, 0
        for delivered, (call, outcome, budget) in enumerate(resolutions):
            if delivered and (time.monotonic() > deadline or length > _BATCH_LENGTH or not self._is_awaited(call)):
                return delivered, _to_batches(commands)
            if isinstance(outcome, Fault):
                texts, failure = self._step(budget, self._reject, call, msgspec.json.encode(outcome).decode())
            else:
                texts, failure = self._step(budget, self._resolve, call, outcome)
            commands += texts
            length += sum(map(len, texts))
            if failure:
                return delivered + 1, _to_batches(commands, failure)
        return len(resolutions), _to_batches(commands)

    def _is_awaited(self, call: int) -> bool:
        self._context.set_time_limit(self._limits.cpu_seconds)
        return bool(self._awaits(call))

    def _step(
        self, budget: BudgetSnapshot | None, begin: Callable[..., None], *arguments: object
    ) -> tuple[list[str], Failure | None]:
        """Call `begin` under the limits. Return JSON lists of commands, or a failure that the script cannot catch."""
        self._deadline = time.process_time() + self._limits.cpu_seconds
        try:
            if budget:
                self._run(self._update_budget, msgspec.json.encode(budget).decode())
            self._context.set_memory_limit(self._limits.heap_bytes)
            self._run_with_jobs(begin, *arguments)
            self._run_with_jobs(self._check_memory)
            self._context.set_memory_limit(2 * self._limits.heap_bytes)  # Serializing gets its own allowance.
            is_unsettled = self._run(self._finish)
            if is_unsettled and self._heap_is_full():  # There was no memory left even for the error.
                raise MemoryError
            return self._empty_outbox(), None
        except (TimeoutError, MemoryError, quickjs.JSException) as error:
            return [], self._to_failure(error)

    def _run_with_jobs(self, action: Callable[..., None], *arguments: object) -> None:
        self._run(action, *arguments)
        while self._run(self._context.execute_pending_job):
            pass

    def _run(self, action: Callable[..., Any], *arguments: object) -> Any:
        remaining = self._deadline - time.process_time()
        if remaining <= 0:
            raise TimeoutError
        self._context.set_time_limit(remaining)  # QuickJS restarts its own timer on each call.
        return action(*arguments)

    def _heap_is_full(self) -> bool:
        return bool(self._context.memory()["malloc_size"] > _NEARLY_FULL * self._limits.heap_bytes)

    def _empty_outbox(self) -> list[str]:
        texts: list[str] = []
        bytes_left = 2 * self._limits.heap_bytes  # Commands can share one string inside the heap, but not outside it.
        while text := self._run(self._take):
            bytes_left -= len(text)
            if bytes_left < 0:
                raise MemoryError
            texts.append(text)
        return texts

    def _to_failure(self, error: Exception) -> Failure:
        message = str(error).partition("\n")[0]
        if isinstance(error, TimeoutError) or "interrupted" in message:
            return self._limits.out_of_time()
        if isinstance(error, MemoryError) or "out of memory" in message or self._heap_is_full():
            return self._limits.out_of_memory()
        return Failure(Code.SCRIPT_ERROR, f"The script could not continue: {message}")


def _to_batches(texts: list[str], failure: Failure | None = None) -> list[Batch]:
    if len(texts) > 1 and sum(map(len, texts)) <= _BATCH_LENGTH:
        texts = [f"[{','.join(text[1:-1] for text in texts)}]"]
    batches: list[Batch] = [_to_strict_json(text) for text in texts]
    return [*batches, [Threw(failure)]] if failure else batches or [[]]


def _to_strict_json(text: str) -> msgspec.Raw:
    """Replace what strict JSON readers reject: lone surrogates, and integers wider than 64 bits."""
    if "\\ud" in text:
        text = _LONE_SURROGATE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    # orjson reads such an integer as a float, whereas msgspec would keep it.
    return msgspec.Raw(orjson.dumps(orjson.loads(text)))

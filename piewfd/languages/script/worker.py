"""A worker process: many sandboxes, one request at a time, until stdin closes.

Some built-ins cannot be interrupted, so every request runs under a CPU timer whose signal kills the process. The
daemon tells from that signal who is to blame, and an orphaned worker cannot spin for long.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import assert_never

import msgspec

from piewf_protocol.errors import WorkflowError
from piewf_protocol.framing import frame
from piewfd.engine.program import Outline, Threw
from piewfd.languages.script.analysis.dialect import dialect_of
from piewfd.languages.script.analysis.header import header_of, split_meta
from piewfd.languages.script.analysis.outline import outline
from piewfd.languages.script.analysis.rewrite import rewrite
from piewfd.languages.script.analysis.source import check_rewritten, plain, read
from piewfd.languages.script.limits import Limits
from piewfd.languages.script.messages import Close, GetHeader, GetOutline, Hand, Reply, Request, Start
from piewfd.languages.script.sandbox import Sandbox

_TURN_SECONDS = 0.02
"""After so long a script is handed no more outcomes until the worker's other scripts have had a turn."""

_STACK_MARGIN = 8 * 1024 * 1024


class Worker:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._sandboxes: dict[int, Sandbox] = {}

    def serve(self) -> None:
        decode = msgspec.json.Decoder(Request).decode
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                return  # the daemon died while it wrote
            parts = self._answer(decode(line))
            _die_after(0)
            _write(b"".join(frame(Reply(part, last=count == len(parts))) for count, part in enumerate(parts, 1)))

    def _answer(self, request: Request) -> list[object]:
        match request:
            case GetOutline():
                return [self._outline(request)]
            case GetHeader(source):
                _die_after(self._limits.reading_seconds)
                return [header_of(split_meta(plain(source))[0] or {})]
            case Start():
                return self._start(request)
            case Hand():
                return self._hand(request)
            case Close(program):
                self._sandboxes.pop(program, None)
                return []
            case _:
                assert_never(request)

    def _outline(self, request: GetOutline) -> Outline:
        _die_after(self._limits.reading_seconds)
        try:
            script = read(request.source, self._limits)
            dialect = request.dialect or dialect_of(script, lives_with_claude=request.lives_with_claude)
            check_rewritten(rewrite(script, dialect), self._limits)
            return outline(script, dialect)
        except WorkflowError as refusal:
            return Outline(frozenset(), [], [], [refusal.failure])

    def _start(self, request: Start) -> list[object]:
        _die_after(self._limits.reading_seconds)
        try:
            code = rewrite(read(request.source, self._limits), request.dialect)
            check_rewritten(code, self._limits)
        except WorkflowError as refusal:
            return [[Threw(refusal.failure)]]
        _die_after(self._limits.cpu_seconds + self._limits.grace_seconds)
        sandbox = self._sandboxes[request.program] = Sandbox(code, self._limits)
        return [*sandbox.start(request)]

    def _hand(self, request: Hand) -> list[object]:
        _die_after(_TURN_SECONDS + self._limits.cpu_seconds + self._limits.grace_seconds)
        taken, batches = self._sandboxes[request.program].activate(request.resolutions, _TURN_SECONDS)
        return [taken, *batches]


def _die_after(cpu_seconds: float) -> None:
    """Zero means never."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


def _write(data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(sys.stdout.fileno(), unwritten) :]


def main() -> None:
    limits = msgspec.json.decode(sys.argv[1], type=Limits)
    os.environ["TZ"] = "UTC"  # a `Date` must read the same after a move, or under another daemon
    time.tzset()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    # The main thread's stack is whatever `ulimit` says, and overflowing it would be a crash instead of an error.
    threading.stack_size(limits.stack_bytes + _STACK_MARGIN)
    with ThreadPoolExecutor(1) as thread, suppress(BrokenPipeError):
        thread.submit(Worker(limits).serve).result()


if __name__ == "__main__":
    main()

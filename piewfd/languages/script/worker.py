"""The script worker process. It holds many sandboxes, and serves one request at a time until stdin closes.

Some built-ins cannot be interrupted, so every request runs under a CPU timer whose signal kills the process. That
signal tells the daemon that the current request was the cause, and it keeps an orphaned worker from spinning.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from piewf_protocol.errors import WorkflowError
from piewf_protocol.framing import frame
from piewfd.engine.program import Threw
from piewfd.languages.script import messages
from piewfd.languages.script.analysis.outline import dialect_of, outline
from piewfd.languages.script.analysis.rewrite import rewrite
from piewfd.languages.script.analysis.source import check_rewritten, header_of, normalize, read, split_meta
from piewfd.languages.script.messages import Limits, Outline
from piewfd.languages.script.sandbox import Sandbox

_TIME_SLICE_SECONDS = 0.02
"""How long one script may process outcomes before the worker's other scripts get to run."""

_STACK_MARGIN = 8 * 1024 * 1024


class Worker:
    """The sandboxes of one process, by program ID, and the loop that serves requests for them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._sandboxes: dict[int, Sandbox] = {}

    def serve(self) -> None:
        """Read requests from stdin and write their responses to stdout."""
        decode = msgspec.json.Decoder(messages.Request).decode
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                return  # The daemon died in the middle of a write.
            _set_cpu_timer(self._limits.analysis_seconds)  # Running a script sets a shorter limit.
            parts = self._respond(decode(line))
            _set_cpu_timer(0)
            responses = (messages.Response(part, last=count == len(parts)) for count, part in enumerate(parts, 1))
            _write(b"".join(map(frame, responses)))

    def _respond(self, request: messages.Request) -> list[object]:
        match request:
            case messages.GetOutline():
                return [self._outline(request)]
            case messages.GetHeader(source):
                return [header_of(split_meta(normalize(source))[0] or {})]
            case messages.Start():
                return self._start(request)
            case messages.Activate(program, resolutions):
                _set_cpu_timer(_TIME_SLICE_SECONDS + self._limits.cpu_seconds + self._limits.grace_seconds)
                delivered, batches = self._sandboxes[program].activate(resolutions, _TIME_SLICE_SECONDS)
                return [delivered, *batches]
            case messages.Close(program):
                self._sandboxes.pop(program, None)
                return []

    def _outline(self, request: messages.GetOutline) -> Outline:
        try:
            script = read(request.source, self._limits)
            dialect = request.dialect or dialect_of(script, lives_with_claude=request.lives_with_claude)
            check_rewritten(rewrite(script, dialect), self._limits)
            return outline(script, dialect)
        except WorkflowError as error:
            return Outline(frozenset(), [], [], [error.failure])

    def _start(self, request: messages.Start) -> list[object]:
        try:
            code = rewrite(read(request.source, self._limits), request.dialect)
            check_rewritten(code, self._limits)
        except WorkflowError as error:
            return [[Threw(error.failure)]]
        _set_cpu_timer(self._limits.cpu_seconds + self._limits.grace_seconds)
        sandbox = self._sandboxes[request.program] = Sandbox(code, self._limits)
        return [*sandbox.start(request)]


def _set_cpu_timer(cpu_seconds: float) -> None:
    """Kill this process once it has used `cpu_seconds` more. Zero cancels the timer."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


def _write(data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(sys.stdout.fileno(), unwritten) :]


def start_thread(limits: Limits) -> ThreadPoolExecutor:
    """Start a thread whose stack is large enough for a script that reaches its limit."""
    # The main thread's stack is whatever `ulimit` says, and overflowing it would be a crash instead of an error.
    usual = threading.stack_size(limits.stack_bytes + _STACK_MARGIN)
    thread = ThreadPoolExecutor(1)
    thread.submit(lambda: None)  # An executor starts its thread only when it has work.
    threading.stack_size(usual)
    return thread


def main() -> None:
    limits = msgspec.json.decode(sys.argv[1], type=Limits)
    os.environ["TZ"] = "UTC"  # A `Date` must format the same way on every machine and under every daemon.
    time.tzset()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with start_thread(limits) as thread, suppress(BrokenPipeError):
        thread.submit(Worker(limits).serve).result()


if __name__ == "__main__":
    main()

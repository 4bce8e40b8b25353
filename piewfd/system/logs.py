"""The daemon's own log, on stderr: readable on a terminal, JSON lines anywhere else."""

import sys
from contextlib import suppress

import structlog


class _Printer:
    """A full disk or a closed terminal must not fail the work that is being logged."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = msg


def configure() -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,  # a plain traceback: local variables may hold secrets
            renderer,
        ],
        logger_factory=_Printer,
        cache_logger_on_first_use=True,
    )

"""Configures the process's diagnostic log on stderr: readable text on a terminal, and JSON lines elsewhere."""

import sys
from contextlib import suppress

import structlog


class _Printer:
    """A logger that ignores write errors, so that a full disk or a closed terminal cannot fail the work."""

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
            structlog.processors.format_exc_info,  # This leaves out local variables, which may hold secrets.
            renderer,
        ],
        logger_factory=_Printer,
        cache_logger_on_first_use=True,
    )

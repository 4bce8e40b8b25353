"""Imports are most of a daemon's start, which a person's first command waits for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lean_imports() -> Iterator[None]:
    """For those of a process that logs and never draws. It cannot import rich afterwards either."""
    sys.modules["rich"] = None  # type: ignore[assignment]  # structlog would load it, for tracebacks that we keep plain
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # what they made is never garbage, and looking through it again and again stalls every run
        gc.enable()

"""Speeds up the imports at start-up, which a user's first command waits for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fast_imports() -> Iterator[None]:
    """Pause garbage collection while the block imports modules, and keep `rich` out of this process for good."""
    sys.modules["rich"] = None  # type: ignore[assignment]  # structlog would load it, only to colour tracebacks.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Modules never become garbage, and scanning them in each collection would stall every run.
        gc.enable()

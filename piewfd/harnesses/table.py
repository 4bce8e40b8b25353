"""The harnesses, by name. Each is built from a task group for its processes and a private folder for its sockets."""

from collections.abc import Callable, Mapping
from pathlib import Path

from anyio.abc import TaskGroup

from piewfd.harnesses.harness import Harness
from piewfd.harnesses.pi.harness import PiHarness

Harnesses = Mapping[str, Callable[[TaskGroup, Path], Harness]]

HARNESSES: Harnesses = {"pi": PiHarness}
DEFAULT_HARNESS = "pi"

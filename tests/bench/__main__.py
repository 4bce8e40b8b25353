"""`make bench`, or `python -m tests.bench NAME...` for a part: each kind of work beside its baseline, in one run.

The model is scripted and runs on the same machine. Durability is on.
"""

import os
import platform
import sys
from importlib import import_module

from piewfctl.pi.runtime import installed

PARTS = [
    "throughput",
    "steps",
    "commands",
    "worktrees",
    "landing",
    "retries",
    "cache",
    "footprint",
    "crowds",
    "startup",
    "trajectory",
    "cluster",
]


def main():
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no benchmark {min(unknown)}. They are: {', '.join(PARTS)}")
    runtime = installed(os.environ)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}", flush=True)
        import_module(f"tests.bench.{part}").report(runtime)


if __name__ == "__main__":
    main()

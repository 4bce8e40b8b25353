"""Installs conda-forge's Node when run as `python -m piewfctl.runtime.conda_node PREFIX`.

It runs as a separate process because rattler's threads can crash an interpreter that is shutting down.
"""

import os
import sys

import anyio
import rattler


async def fetch(prefix: str) -> None:
    packages = await rattler.solve(["conda-forge"], ["nodejs 24.*"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    anyio.run(fetch, sys.argv[1])
    os._exit(0)

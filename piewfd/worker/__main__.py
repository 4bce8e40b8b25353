"""The entry point of a remote worker, which `piewfctl worker` executes."""

import argparse
import os
import sys

import anyio

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.imports import fast_imports


def main() -> None:
    parser = argparse.ArgumentParser(prog="piewfctl worker")
    parser.add_argument("--address")
    parser.add_argument("--queue", required=True)
    parser.add_argument("--concurrency", type=int)
    options = parser.parse_args()
    try:
        _work(options.address, options.queue, options.concurrency)
    except WorkflowError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{Code.STORAGE_FAILED}: Cannot use {error.filename}: {error.strerror}.")


def _work(address: str | None, queue: str, concurrency: int | None) -> None:
    with fast_imports():
        from piewfd.operations.remote.cluster import require_library

        require_library()
        from piewfd.settings import daemon
        from piewfd.system import logs
        from piewfd.system.sleep import FreezeAwareLoop
        from piewfd.worker.checkout import claim_folders
        from piewfd.worker.service import serve
        from piewfd.workspaces.git import without_repository_variables
    logs.configure()
    env = without_repository_variables(locations.encodable_variables(os.environ))
    file = locations.store_home(env) / daemon.FILE
    settings = daemon.load(file)
    if not (address := address or settings.cluster.address):
        message = f"A worker needs Temporal's address. Pass --address HOST:PORT, or set `[cluster] address` in {file}."
        raise WorkflowError(Code.CLUSTER_UNAVAILABLE, message)
    with claim_folders(env, queue) as folders:
        slots = concurrency or settings.max_agents
        anyio.run(serve, folders, address, queue, slots, backend_options={"loop_factory": FreezeAwareLoop})


if __name__ == "__main__":
    main()

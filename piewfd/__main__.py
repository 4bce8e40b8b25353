"""`piewfd` runs the daemon in the foreground. `piewfctl` starts it in the background when it is needed."""

import argparse
import gc
import os
import resource
import signal
import sys

import anyio

from piewf_protocol import __version__
from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.imports import fast_imports

_MAX_OPEN_FILES = 16_384  # Each running command holds two descriptors, and the usual soft limit is 1,024.


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="piewfd",
        description="Run the workflow daemon in the foreground. Any piewfctl command starts one if none is running.",
        epilog="PIEWF_HOME chooses the store (default ~/.pi/workflows), and PIEWF_SOCKET the socket.",
    )
    parser.add_argument("--version", action="version", version=f"piewfd {__version__}")
    parser.parse_args()
    with fast_imports():
        from piewfd.server.daemon import run_daemon
        from piewfd.server.instance import sole_instance
        from piewfd.system import logs
        from piewfd.system.sleep import FreezeAwareLoop
        from piewfd.system.systemd import SystemdNotifier, take_listener
    logs.configure()
    for number in (signal.SIGHUP, signal.SIGQUIT):
        # Commands would inherit an ignored signal, as under nohup. They do not inherit a handler that does nothing.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))
    gc.set_threshold(20_000, 10, 20)
    try:
        with sole_instance(os.environ, take_listener(os.environ)) as instance:
            anyio.run(
                run_daemon,
                instance,
                SystemdNotifier.take(os.environ),
                backend_options={"loop_factory": FreezeAwareLoop},
            )
    except WorkflowError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{Code.STORAGE_FAILED}: Cannot use {error.filename}: {error.strerror}.")


if __name__ == "__main__":
    main()

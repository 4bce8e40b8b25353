"""The `piewfctl` entry point: parses the command line, runs one command, and turns errors into an exit status."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.arguments import parse
from piewfctl.text import tell


def main() -> None:
    try:
        options = parse(sys.argv[1:])
        from piewfctl.client import Client  # `--help` and `--version` have no need of it.

        module, function = options.command.split(":")
        command = getattr(import_module(f"piewfctl.commands.{module}"), function)
        gc.freeze()  # Otherwise the final garbage collection takes a tenth of a short command's time.
        with Client() as client:  # It connects only at its first request.
            status = command(client, options)
        sys.stdout.flush()
        sys.exit(status)
    except WorkflowError as error:
        _fail(str(error))
    except UnicodeEncodeError:
        _fail(f"{Code.INVALID_REQUEST}: An argument, or the current folder's path, is not valid UTF-8. Rename it.")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        place = error.filename or ("The current folder" if isinstance(error, FileNotFoundError) else "The output")
        _fail(f"{Code.INVALID_REQUEST}: {place}: {error.strerror}.")


def _fail(message: str) -> NoReturn:
    tell(message)
    os._exit(1)  # A normal exit would flush stdout again, which may be what failed.

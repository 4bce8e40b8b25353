"""`piewfctl`: parses the command line, runs one command, and turns its errors into an exit status."""

import os
import sys
from importlib import import_module

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.arguments import build_parser
from piewfctl.text import printable


def main() -> None:
    options = build_parser().parse_args()
    module, function = options.command.split(":")
    try:
        sys.exit(getattr(import_module(f"piewfctl.commands.{module}"), function)(options))
    except WorkflowError as error:
        sys.exit(printable(str(error), keep="\n"))
    except UnicodeEncodeError:
        sys.exit(f"{Code.INVALID_REQUEST}: An argument, or the current folder's path, is not valid UTF-8. Rename it.")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os._exit(0)
    except OSError as error:
        sys.exit(printable(f"{Code.INVALID_REQUEST}: {error.filename or 'The current folder'}: {error.strerror}."))

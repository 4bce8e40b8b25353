"""`python -P -m piewfctl`, which needs nothing on PATH. It is how the shim starts the daemon."""

import sys

from piewfctl.cli import main

sys.argv[0] = "piewfctl"  # for usage messages
main()

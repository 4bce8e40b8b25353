"""Runs `python -P -m piewfctl`, which needs nothing on PATH. The Pi extension starts the daemon this way."""

import sys

from piewfctl.cli import main

sys.argv[0] = "piewfctl"  # argparse shows it in usage messages.
main()

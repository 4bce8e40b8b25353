#!/bin/sh
# Made by `piewfctl bundle`. Run it once with the argument `setup`; `--help` lists the others.
if ! command -v piewfctl >/dev/null; then
    echo "DAEMON_UNAVAILABLE: This command needs piewfd. Install that, and put its piewfctl on PATH." >&2
    exit 1
fi
exec piewfctl run-bundle "$(dirname -- "$(readlink -f -- "$0")")" "$@"

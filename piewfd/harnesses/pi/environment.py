"""Chooses which of the launcher's environment variables a host gets."""

import re

from piewf_protocol.locations import Environment
from piewfd.system.processes import PROCESS_TAG

_PER_SHELL = re.compile(
    rf"""
    {PROCESS_TAG} | _ | PWD | OLDPWD | SHLVL | PS[0-4] | COLUMNS | LINES
    | STARSHIP_SESSION_KEY | ATUIN_(SESSION|HISTORY_ID)
    | TTY | GPG_TTY | TERM | TERM_\w+ | COLORTERM | COLORFGBG | WINDOWID | WINDOW | STY | TMUX | TMUX_PANE
    | (ALACRITTY|GHOSTTY|GNOME_TERMINAL|HERDR|ITERM|KITTY|KONSOLE|VTE|WEZTERM|WT|ZELLIJ)(_\w+)?
    | SSH_(TTY|CLIENT|CONNECTION) | XDG_(SESSION_ID|VTNR) | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID
    | PI_(SESSION_ID|SESSION_FILE|PROVIDER|MODEL|REASONING_LEVEL)
    """,
    re.VERBOSE,
)


def shared_by_shells(env: Environment) -> dict[str, str]:
    """Drop the variables that differ between terminals, so that launches from all of them can share a host."""
    return {name: value for name, value in env.items() if not _PER_SHELL.fullmatch(name)}


def in_terminal(env: Environment, terminal: Environment) -> dict[str, str]:
    """Add a terminal's own variables, but not its process tag, since a sweep would then end the person's shell."""
    own = {name: value for name, value in terminal.items() if _PER_SHELL.fullmatch(name) and name != PROCESS_TAG}
    return shared_by_shells(env) | own

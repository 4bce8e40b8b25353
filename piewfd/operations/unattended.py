"""The variables that keep a command from waiting for an editor, a pager or a password that nobody will type."""

from collections.abc import Mapping

_DEFAULTS = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}
# Programs prefer the second of each pair, so a default there would hide a call's choice of the first.
_OUTRANKED = (
    ("EDITOR", "VISUAL"),
    ("VISUAL", "GIT_EDITOR"),
    ("GIT_EDITOR", "GIT_SEQUENCE_EDITOR"),
    ("PAGER", "GIT_PAGER"),
)


def unattended(inherited: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Merge the launcher's variables with a call's own, turning off each editor and pager that the call did not set."""
    env, chosen = {**inherited, **_DEFAULTS}, dict(own)
    for name in inherited:
        if name.endswith(("EDITOR", "PAGER")):
            env[name] = "cat" if name.endswith("PAGER") else "true"
    for general, preferred in _OUTRANKED:
        if general in chosen:
            chosen.setdefault(preferred, chosen[general])
    return env | chosen

"""The variables that keep a command from waiting for an editor, a pager or a password that nobody will type."""

from collections.abc import Mapping


def _git_editor(setting: str, otherwise: str) -> str:
    """Make an editor that runs the one given by `git -c SETTING=…`, which our variable would hide.

    `otherwise` is a command that prints the editor to use when there is none.
    """
    given = f"git config --show-scope --get {setting} | sed -n 's/^command.//p' | grep ."
    return rf'sh -c "$({given} || {otherwise}) \"\$@\"" editor'


_DEFAULTS = {
    **dict.fromkeys(("EDITOR", "VISUAL"), "true"),
    "GIT_EDITOR": _git_editor("core.editor", "echo true"),
    "GIT_SEQUENCE_EDITOR": _git_editor("sequence.editor", "git var GIT_EDITOR"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}
# Programs prefer the second of each pair, so a default there would hide a call's choice of the first.
_OUTRANKED = (("EDITOR", "VISUAL"), ("VISUAL", "GIT_EDITOR"), ("PAGER", "GIT_PAGER"))


def unattended(inherited: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Merge the launcher's variables with a call's own, turning off each editor and pager that the call did not set."""
    env, chosen = dict(inherited), dict(own)
    for name in inherited:
        if name.endswith(("EDITOR", "PAGER")):
            env[name] = "cat" if name.endswith("PAGER") else "true"
    for general, preferred in _OUTRANKED:
        if general in chosen:
            chosen.setdefault(preferred, chosen[general])
    return env | _DEFAULTS | chosen

"""The variables that keep a command from waiting for an editor, a pager or a password that nobody will type."""

from collections.abc import Mapping

# These outrank `EDITOR` or `git -c`, so any value of ours would hide the editor that a command chooses for itself.
_UNSET = ("VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")
# These replace the editors in the user's git configuration with the ones that git would use if it named none.
_GIT_EDITORS = (
    r"""'core.editor=sh -c "${VISUAL:-${EDITOR:-true}} \"\$@\"" editor'""",
    r"""'sequence.editor=sh -c "$(git var GIT_EDITOR) \"\$@\"" editor'""",
)


def unattended(inherited: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Merge the launcher's variables with a call's own, turning off each editor and pager that the call did not set."""
    env = {name: value for name, value in inherited.items() if name not in _UNSET}
    env |= {name: "true" for name in ("EDITOR", *env) if name.endswith("EDITOR")}
    env |= {name: "cat" for name in ("PAGER", *env) if name.endswith("PAGER")}
    env |= {"GIT_PAGER": own.get("PAGER", "cat"), "GIT_TERMINAL_PROMPT": "0"}
    env["GIT_CONFIG_PARAMETERS"] = " ".join([env.get("GIT_CONFIG_PARAMETERS", ""), *_GIT_EDITORS]).lstrip()
    return {**env, **own}

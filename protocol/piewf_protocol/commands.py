"""Spells the commands that messages advise, so that they can be pasted into a shell."""

import shlex


def word(text: str) -> str:
    """No terminal is shown a control character, so one is spelt out, as bash and zsh read it."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(map(_escaped, text)) + "'"


def option(flag: str, value: str) -> str:
    """A value that starts with a hyphen would be taken for another flag."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{word(value)}"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))

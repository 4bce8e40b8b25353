"""Quotes the arguments of the commands that messages advise, so that they can be pasted into a shell."""

import shlex


def word(text: str) -> str:
    """Quote one shell word. Control characters become `$'\\xNN'` escapes, so that none reaches a terminal."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(map(_escaped, text)) + "'"


def option(flag: str, value: str) -> str:
    """Format a flag and its value, joined by `=` if the value could be mistaken for another flag."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{word(value)}"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))

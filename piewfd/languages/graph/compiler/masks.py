"""Keeps what a template puts in from being read as DOT, as `@file` or as `$goal`.

Its punctuation is swapped for Unicode's noncharacters, which exist for such use, and swapped back once all is parsed.
"""

import string

_SIGNS = "".join(sign for sign in string.punctuation if sign not in "_.-") + "\n"
_MASKS = "".join(chr(0xFDD0 + index) for index in range(len(_SIGNS)))
_MASKING = str.maketrans(_SIGNS, _MASKS)
_UNMASKING = str.maketrans(_MASKS, _SIGNS)


def mask(text: str) -> str:
    return text.translate(_MASKING)


def unmask(text: str) -> str:
    return text if text.isascii() else text.translate(_UNMASKING)


def is_masked(char: str) -> bool:
    return char in _MASKS

"""Keep the values that a template inserts from being parsed as DOT, as `@file` or as `$goal`.

Masking replaces their punctuation with Unicode noncharacters, which exist for such use. It is undone after parsing.
"""

import string

_PUNCTUATION = "".join(char for char in string.punctuation if char not in "_.-") + "\n"
_MASKS = "".join(chr(0xFDD0 + index) for index in range(len(_PUNCTUATION)))
_MASKING = str.maketrans(_PUNCTUATION, _MASKS)
_UNMASKING = str.maketrans(_MASKS, _PUNCTUATION)


def mask(text: str) -> str:
    return text.translate(_MASKING)


def unmask(text: str) -> str:
    return text if text.isascii() else text.translate(_UNMASKING)


def is_masked(char: str) -> bool:
    return char in _MASKS

"""The versions of Pi and Node that agents need."""

import re

PI_VERSION = "1.10.0"
"""The Pi that `piewfctl runtime install` pins, and the oldest that can host agents."""

NODE_VERSION = "22.19.0"
"""The oldest that Pi runs on."""


def is_older(version: str, than: str) -> bool:
    return _numbers(version) < _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]

"""The versions of Pi, Node and git that runs need."""

import re

PI_VERSION = "1.11.0"
"""The Pi that `piewfctl runtime install` pins, and the oldest that can host agents."""

NODE_VERSION = "22.19.0"
"""The oldest Node that Pi runs on."""

GIT_VERSION = "2.38.0"
"""The oldest git that can sync its refs to disk, and merge without a checkout."""


def is_older(version: str, than: str) -> bool:
    """Compare two versions by their first three numbers."""
    return _numbers(version) < _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]

"""The typed request of an `agent()` call."""

from typing import NamedTuple

from piewf_protocol.base import Json
from piewfd.harnesses.options import AgentOptions


class AgentRequest(NamedTuple):
    prompt: str
    options: AgentOptions
    written: dict[str, Json]
    """The options as the call gave them, with those that belong to extensions."""

"""What an agent needs of its run in order to have children. They are operations, so the layer above sees to them."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

import msgspec

from piewf_protocol.events import AgentSetUp
from piewf_protocol.host import CHILD_TOOLS, SPAWN_TOOL
from piewfd.operations.agent.clock import Clock
from piewfd.operations.agent.host.host import Conversation
from piewfd.operations.agent.outfit import Equipment


class Family(Protocol):
    """One agent's children."""

    async def gather(self) -> None:
        """Set those going again that a crash or an exhausted budget cut off."""

    def attending(self, conversation: Conversation, clock: Clock) -> AbstractAsyncContextManager[Conversation]:
        """The same conversation, with the calls of the child tools answered and left out."""

    async def come_back(self) -> None:
        """Queue for a slot again, if the agent gave its own up to wait."""

    async def disband(self) -> None:
        """Cancel all that is unfinished below the agent."""


def child_tools(equipment: Equipment) -> list[str]:
    has_them = SPAWN_TOOL in equipment.tools
    return [name for name in CHILD_TOOLS if has_them and name not in equipment.excluded_tools]


def left_by(setup: AgentSetUp, equipment: Equipment) -> Equipment:
    """What setup hooks take from a parent, its children lack too."""
    return msgspec.structs.replace(
        equipment,
        tools=[name for name in equipment.tools if name in setup.tools],
        extensions=[name for name in equipment.extensions if name not in setup.removed_extensions],
        skills=[skill for skill in equipment.skills if skill.name not in setup.removed_skills],
    )


def is_within(child: Equipment, parent: Equipment) -> bool:
    return (
        {*child.tools} <= {*parent.tools}
        and {*child.extensions} == {*parent.extensions}
        and {*child.skills} <= {*parent.skills}
        and {*child.excluded_tools} >= {*parent.excluded_tools}
    )

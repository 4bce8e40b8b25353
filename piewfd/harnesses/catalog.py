"""The interface through which a launch learns a folder's trust, models, tools and extensions."""

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from typing import TypeVar

from piewf_protocol.governor import Account
from piewf_protocol.host import Discovered, FinalResponse, OpeningRequest, Project, RegistrySnapshot, RunInfo
from piewf_protocol.locations import Environment

Response = TypeVar("Response", bound=FinalResponse)


class Catalog(ABC):
    """What a harness offers in one launch folder. One without extensions needs only the abstract methods."""

    cwd: str
    env: Environment
    is_loaded = False
    """Whether the extensions have been loaded."""

    @abstractmethod
    async def discover(self) -> Discovered:
        """Decide whether the folder is trusted, and list its extensions without running them."""

    @abstractmethod
    async def snapshot(self, extensions: list[str]) -> RegistrySnapshot:
        """Return what agents can use when these extensions are loaded."""

    @abstractmethod
    async def account(self, project: Project, model: str) -> Account:
        """Return the provider account that a model's requests use."""

    async def project(self, extensions: list[str]) -> Project:
        """Return the project that serves the run. A run must always pass the same extensions."""
        found = await self.discover()
        return Project(self.cwd, found.trusted, extensions, trusted_by_default=found.trusted_by_default)

    def pin_for(self, run: RunInfo, until: AsyncExitStack, *, has_functions: bool) -> None:  # noqa: B027
        """Pin the extensions as they were first loaded, so that edits do not reach the run until the stack closes."""

    async def ask(self, request: OpeningRequest, kind: type[Response]) -> Response:
        """Run code that the snapshot lists as registered, such as a hook. The request must be safe to repeat."""
        raise NotImplementedError

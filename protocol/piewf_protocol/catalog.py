"""What a workflow launched from a folder can call on."""

from typing import Literal

from piewf_protocol.base import Json, Message


class AliasEntry(Message, frozen=True):
    name: str
    kind: Literal["static", "dynamic"]
    provenance: str
    """For a dynamic one, the extension's file."""
    version: str | None = None
    headline: str | None = None


class RoleEntry(Message, frozen=True):
    name: str
    file: str
    description: str | None = None
    extension: str | None = None
    """The file of the extension that brings it, if one does."""
    model: str | None = None
    """As its file has it."""


class Problem(Message, frozen=True):
    """Something of a project's that Pi or the roles could not load."""

    kind: Literal["extension", "roles", "settings", "prompt", "model", "other"]
    message: str
    source: str | None = None
    """A file, or `builtin:NAME`."""

    def __str__(self) -> str:
        return f"{self.source}: {self.message}" if self.source else self.message


class FunctionEntry(Message, frozen=True):
    name: str
    version: str
    headline: str
    description: str
    input: dict[str, Json]
    output: dict[str, Json]
    file: str
    """The extension that registers it."""
    source: str | None = None
    """The URL of the module that a bundle starts from, if the extension gives one."""
    dependencies: list[str] = []


class Catalog(Message, frozen=True):
    """The lists are sorted by name. No alias's target is told."""

    functions: list[FunctionEntry]
    model_alias_entries: list[AliasEntry]
    settings: dict[str, Json]
    warnings: list[str] = []
    """Why something may be missing, such as an extension that failed to load."""
    roles: list[RoleEntry] = []
    problems: list[Problem] = []
    """Those of the warnings that are of a failure to load, as data."""


class Aliases(Message, frozen=True):
    path: str
    """The settings file whose aliases are in force, or would be."""
    aliases: dict[str, str]

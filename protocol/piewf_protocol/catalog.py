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


class ScriptEntry(Message, frozen=True):
    """A saved script."""

    name: str
    """The one in its `meta`, else its file's."""
    file: str
    description: str | None = None
    when_to_use: str | None = None

    @staticmethod
    def called(name: str, scripts: list["ScriptEntry"]) -> "ScriptEntry | None":
        """The first that has the name, or whose file has. A plugin's prefix, as in `plugin:name`, may be left over."""
        wanted = (name, name.rpartition(":")[2])
        return next(
            (each for key in wanted for each in scripts if key == each.name or each.file.endswith(f"/{key}.js")), None
        )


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
    scripts: list[ScriptEntry] = []
    """In the order in which they are tried for a name."""


class Aliases(Message, frozen=True):
    path: str
    """The settings file whose aliases are in force, or would be."""
    aliases: dict[str, str]

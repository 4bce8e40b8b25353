"""The catalog: the functions, model aliases, roles and saved scripts that a workflow launched from a folder can use."""

from typing import Literal

from piewf_protocol.base import Json, Message


class AliasEntry(Message, frozen=True):
    """A model alias: `static` if a settings file defines it, and `dynamic` if an extension resolves it."""

    name: str
    kind: Literal["static", "dynamic"]
    provenance: str
    """Where it is defined. For a dynamic alias this is the extension's file."""
    version: str | None = None
    headline: str | None = None


class RoleEntry(Message, frozen=True):
    name: str
    file: str
    description: str | None = None
    extension: str | None = None
    """The file of the extension that provides the role, if one does."""
    model: str | None = None
    """The model, as written in the role's file."""


class Problem(Message, frozen=True):
    """An extension, a role or another resource of the project that failed to load."""

    kind: Literal["extension", "roles", "settings", "prompt", "model", "other"]
    message: str
    source: str | None = None
    """A file, or `builtin:NAME`."""

    def __str__(self) -> str:
        return f"{self.source}: {self.message}" if self.source else self.message


class FunctionEntry(Message, frozen=True):
    """A function that an extension registers for workflows. `input` and `output` are JSON Schemas."""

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
    """The name in its `meta`, or else its file's name."""
    file: str
    description: str | None = None
    when_to_use: str | None = None

    @staticmethod
    def find(name: str, scripts: list["ScriptEntry"]) -> "ScriptEntry | None":
        """Find the first script with this name or file name. Failing that, try `name` without a `plugin:` prefix."""
        wanted = (name, name.rpartition(":")[2])
        return next(
            (each for key in wanted for each in scripts if key == each.name or each.file.endswith(f"/{key}.js")), None
        )


class Catalog(Message, frozen=True):
    """What a workflow can use. The lists are sorted by name, and aliases' targets are left out."""

    functions: list[FunctionEntry]
    model_alias_entries: list[AliasEntry]
    settings: dict[str, Json]
    warnings: list[str] = []
    """Why something may be missing, such as an extension that failed to load."""
    roles: list[RoleEntry] = []
    problems: list[Problem] = []
    """The warnings that report a failure to load, as structured data."""
    scripts: list[ScriptEntry] = []
    """In the order in which they are tried for a name."""


class Aliases(Message, frozen=True):
    """The model aliases in force."""

    path: str
    """The settings file whose aliases are in force, or would be."""
    aliases: dict[str, str]

"""The workflow settings that a run was launched with."""

from typing import Annotated, Literal

from msgspec import Meta

from piewf_protocol.base import Json, Message


class Retention(Message, frozen=True, forbid_unknown_fields=True):
    """An ended run is deleted once it breaks either limit."""

    older_than_days: Annotated[int, Meta(ge=1)] | None = None
    max_terminal_runs: Annotated[int, Meta(ge=1)] | None = None


class SessionTools(Message, frozen=True, forbid_unknown_fields=True):
    """The tools of a launching Pi, which bound what its runs may use."""

    active: list[str]
    """Those that its model can use now. Agents get these by default."""
    known: list[str]
    """All that it has. An agent may name one that Pi leaves off by default, such as `grep`."""
    callable: list[str]
    """Those that a script may call through it."""


class Layer(Message, frozen=True):
    """What one file gave, of the settings that extensions are shown file by file."""

    source: Literal["global", "project"]
    path: str
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    extension_settings: dict[str, Json] | None = None


class Settings(Message, frozen=True, omit_defaults=False):
    """Defaults, the global file, a trusted project's file and the launch's own options, merged in that order."""

    concurrency: int = 8
    model_aliases: dict[str, str] = {}
    fallbacks: dict[str, list[str]] = {}
    """For an alias or a `provider/id`."""
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    extension_settings: dict[str, Json] = {}
    worktree_setup: str | None = None
    retention: Retention = Retention()
    sources: dict[str, str] = {}
    """For each setting that a file gave, the last file to give it."""
    layers: list[Layer] = []

"""The workflow settings that a run was launched with."""

from typing import Annotated, Literal

from msgspec import Meta

from piewf_protocol.base import Json, Message


class Retention(Message, frozen=True, forbid_unknown_fields=True):
    """How long ended runs are kept. One is deleted once it exceeds either limit."""

    older_than_days: Annotated[int, Meta(ge=1)] | None = None
    max_terminal_runs: Annotated[int, Meta(ge=1)] | None = None


class SessionTools(Message, frozen=True, forbid_unknown_fields=True):
    """The tools of the Pi session that launches a run, which limit what the run may use."""

    active: list[str]
    """The tools that the session's model can use now. Agents get these by default."""
    known: list[str]
    """All the session's tools. An agent may name one that Pi leaves off by default, such as `grep`."""
    callable: list[str]
    """The tools that a script may call through the session."""


class Layer(Message, frozen=True):
    """One settings file's own values, for the settings that extensions see file by file."""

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
    """The models to fall back on, for each alias or `provider/id`."""
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    extension_settings: dict[str, Json] = {}
    worktree_setup: str | None = None
    land_check: str | None = None
    retention: Retention = Retention()
    sources: dict[str, str] = {}
    """For each setting that a file sets, the path of the last such file."""
    layers: list[Layer] = []

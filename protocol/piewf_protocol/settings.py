"""The workflow settings that a run was launched with."""

from piewf_protocol.base import Json, Message


class Settings(Message, frozen=True, omit_defaults=False):
    """Defaults, the global file, a trusted project's file and the launch's own options, merged in that order."""

    concurrency: int = 8
    model_aliases: dict[str, str] = {}
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    extension_settings: dict[str, Json] = {}
    sources: dict[str, str] = {}
    """For each setting that a file gave, the last file to give it."""

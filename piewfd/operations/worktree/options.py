"""The options of `withWorktree()`, and of a graph's worktrees."""

from piewf_protocol.base import Json, Message
from piewf_protocol.graph import ShellCommand
from piewfd.settings.options import Text, read_options


class WorktreeOptions(Message, frozen=True, forbid_unknown_fields=True):
    """A script can give only `base`."""

    base: Text | None = None
    preparation: list[ShellCommand] = []
    excluded: list[str] = []
    author_name: str | None = None
    author_email: str | None = None


def worktree_options(options: dict[str, Json]) -> WorktreeOptions:
    return read_options("withWorktree", options, WorktreeOptions)

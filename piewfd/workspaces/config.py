"""Copies the user's git configuration for a worktree's repository, so that git behaves there as in their checkout."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from piewfd.workspaces.origin import Origin
from piewfd.workspaces.sidecar import Sidecar

Entry = tuple[str, str | None]
"""A key and its value. None is a key that stands alone, which means true."""

_LEFT_OUT = re.compile(
    r"""extensions\..* | include(if)?\..* | lfs\.storage | remote\..*\.mirror | maintenance\..*
    | core\.(bare|worktree|repositoryformatversion|fsmonitor|filemode|symlinks|ignorecase|precomposeunicode)""",
    re.VERBOSE,
)
# Commands such as `git remote set-url` rewrite these. In an included file they would gain a second value instead.
_REWRITTEN = ("remote.", "branch.", "submodule.")
_HOOKS = "core.hookspath"
_URL = re.compile(r"remote\..*\.(push)?url")


@dataclass(frozen=True)
class UserConfig:
    """The user's git configuration, split by the file that each part is copied to."""

    own: list[Entry]
    """The entries for the repository's own `config`, which is written once."""
    included: list[Entry]
    """The entries for a file that `config` includes, which is rewritten whenever a run opens the worktree."""
    global_: list[Entry]
    hooks: Path
    """The folder to copy the repository's hooks from."""
    shared_hooks: dict[Path, Path]
    """Maps each folder of hook stubs to the `core.hooksPath` folder, outside the checkout, that it replaces."""

    @classmethod
    async def read(cls, origin: Origin, sidecar: Sidecar) -> "UserConfig":
        """Read the configuration in the user's checkout, where their conditional includes apply."""
        fields = await origin.git.fields("config", "--list", "-z", "--show-scope")
        scopes: dict[str, list[Entry]] = {"global": [], "local": []}
        for scope, field in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = field.partition("\n")
            if _URL.fullmatch(key) and not re.match(r"[^/]*:|[/~]", value):
                value = str(origin.root / value)
            if not _LEFT_OUT.fullmatch(key):
                scopes.get(scope.replace("worktree", "local"), []).append((key, value if has_value else None))
        local, hooks = scopes["local"], origin.common / "hooks"
        hooks_path = Path(dict(local).get(_HOOKS) or "")
        # Hooks inside the user's repository are copied, or installing a hook in the worktree would change theirs.
        if hooks_path.is_relative_to(origin.root) or hooks_path.is_relative_to(origin.common):
            local, hooks = [each for each in local if each[0] != _HOOKS], hooks_path
        shared_hooks = {}
        for scope, entries in (("global", scopes["global"]), ("local", local)):
            folder = Path(re.sub(r"^~(?=/)", lambda _: origin.git.env.get("HOME", ""), dict(entries).get(_HOOKS) or ""))
            if folder.is_absolute() and folder != Path(os.devnull):
                shared_hooks[sidecar.hooks / scope] = folder
                entries.append((_HOOKS, str(sidecar.hooks / scope)))
        # A person who commits in the worktree has their own global file, whose `includeIf` does not match there.
        identity = [each for each in scopes["global"] if each[0].startswith("user.")]
        included = [*identity, *(each for each in local if not each[0].startswith(_REWRITTEN))]
        own = [each for each in local if each[0].startswith(_REWRITTEN)]
        return cls(own, included, scopes["global"], hooks, shared_hooks)


def format_config(entries: Iterable[Entry]) -> bytes:
    """Write entries in the syntax of a git configuration file."""
    lines, heading = [], None
    for key, value in entries:
        group, _, name = key.rpartition(".")
        section, has_subsection, subsection = group.partition(".")
        if group != heading:
            lines.append(f"[{section} {_quoted(subsection)}]\n" if has_subsection else f"[{section}]\n")
        heading = group
        lines.append(f"\t{name}\n" if value is None else f"\t{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

"""`git add --all`, for files that may lie in repositories of their own."""

import os

from piewfd.workspaces.git import Git

_STAND_IN = ".piewf-stand-in"


async def stage_all(git: Git, *paths: str) -> list[str]:
    """Gives the untracked repositories that it met, and whose files it has staged like any others.

    Git would keep only a commit's ID for one, or fail if it has none. But it does look into a folder that the index
    has an entry in.
    """
    nested = list[str]()
    while found := [each for each in await _repositories(git, paths) if each not in nested]:
        blob = await git("hash-object", "-t", "blob", os.devnull)
        entries = (word for each in found for word in ("--cacheinfo", f"100644,{blob},{each}{_STAND_IN}"))
        await git("update-index", "--add", "--replace", *entries)
        nested += found
    await git("add", "--all", *paths)
    if nested:  # those that `paths` leave out
        stand_ins = (f":(top,literal){each}{_STAND_IN}" for each in nested)
        await git("rm", "--cached", "--force", "--quiet", "--ignore-unmatch", "--", *stand_ins)
    return [os.fsencode(each).decode(errors="replace") for each in nested]


async def _repositories(git: Git, paths: tuple[str, ...]) -> list[str]:
    """They are the only folders that git lists among the files."""
    listed = await git.bytes("ls-files", "--others", "--exclude-standard", "--full-name", "-z", *paths)
    return [name for name in os.fsdecode(bytes(listed)).split("\0") if name.endswith("/")]

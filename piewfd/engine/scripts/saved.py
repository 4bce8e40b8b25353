"""Scripts that are known by name: a trusted project's, and the user's own."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.catalog import ScriptEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import user_home
from piewfd.engine.program import Header
from piewfd.engine.scripts.source import read_source
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.languages.script.workers import ScriptWorkers

_REMEMBERED = 2000
_CLAUDE = ".claude/workflows"
_OF_PROJECT = (".pi/workflows", _CLAUDE)


class _Edition(NamedTuple):
    file: Path
    changed_at: int
    size: int


class SavedScripts:
    def __init__(self, workers: ScriptWorkers) -> None:
        self._workers = workers
        self._entries: dict[_Edition, ScriptEntry] = {}
        self._reading = anyio.Lock(fast_acquire=True)

    async def listed(self, resolver: AgentConfigResolver) -> list[ScriptEntry]:
        """In the order in which they are tried."""
        editions = await anyio.to_thread.run_sync(_editions_in, await _folders(resolver))
        async with self._reading:
            if len(self._entries) > _REMEMBERED:
                self._entries.clear()
            for revision in editions:
                if revision not in self._entries:
                    self._entries[revision] = await self._entry(revision.file)
            return [self._entries[revision] for revision in editions]

    async def file_of(self, name: str, resolver: AgentConfigResolver) -> str:
        scripts = await self.listed(resolver)
        if found := ScriptEntry.called(name, scripts):
            return found.file
        near = get_close_matches(name, [each.name for each in scripts], n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Save it in {' or '.join(_OF_PROJECT)}."
        if not resolver.config.trusted:
            hint = "The project is not trusted, so its own are left out. `--approve` trusts it."
        raise WorkflowError(Code.MISSING_WORKFLOW, f"There is no saved script {name}. {hint}")

    async def _entry(self, file: Path) -> ScriptEntry:
        try:
            header = await self._workers.header((await read_source(None, str(file), "/")).text)
        except WorkflowError as error:  # it keeps its name, so that running it says the same
            header = Header(description=error.failure.message)
        return ScriptEntry(header.name or file.stem, str(file), header.description, header.when_to_use)


async def _folders(resolver: AgentConfigResolver) -> list[Path]:
    """A checkout that nobody has chosen to trust cannot take the name of one of the user's own."""
    catalog = resolver.catalog
    users = [user_home(catalog.env) / _CLAUDE]
    if not resolver.config.trusted:
        return users
    projects = [folder / each for folder in await _up_to_root(Path(catalog.cwd)) for each in _OF_PROJECT]
    is_chosen = resolver.config.choices.trusted or not (await catalog.discover()).unasked
    return projects + users if is_chosen else users + projects


async def _up_to_root(cwd: Path) -> list[Path]:
    """Outside a repository, only the folder itself."""
    line = [cwd, *cwd.parents]
    for end, folder in enumerate(line, 1):
        if await anyio.Path(folder, ".git").exists():
            return line[:end]
    return [cwd]


def _editions_in(folders: list[Path]) -> list[_Edition]:
    """Editors and macOS leave dot files beside the real ones."""
    editions = []
    for file in (file for folder in dict.fromkeys(folders) for file in sorted(folder.glob("[!.]*.js"))):
        with suppress(OSError):
            facts = file.stat()
            editions.append(_Edition(file, facts.st_ctime_ns, facts.st_size))
    return editions

"""Scripts that are known by name: a trusted project's, and the user's own."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.base import Dialect
from piewf_protocol.catalog import ScriptEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import user_home
from piewfd.engine.launch.source import Source, read_source
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.languages.script.messages import Header, Outline
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.system.files import project_folders

_MAX_CACHED = 2000
_CLAUDE = ".claude/workflows"
_PROJECT_FOLDERS = (".pi/workflows", _CLAUDE)

_FileVersion = tuple[Path, int, int]  # The file, when it changed, and its size.


class SavedScripts:
    """Finds scripts by name, and holds the workers that read and run them."""

    def __init__(self, workers: ScriptWorkers) -> None:
        self.workers = workers
        self._entries: dict[_FileVersion, ScriptEntry] = {}
        self._reading = anyio.Lock(fast_acquire=True)

    async def outline(self, source: Source, dialect: Dialect | None = None) -> Outline:
        """Analyse a script without running it."""
        outline = await self.workers.outline(source.text, dialect, lives_with_claude=source.lives_with_claude)
        primitives = self.workers.primitives
        undefined = {name: line for name, line in outline.undefined_names.items() if name not in primitives}
        return replace(outline, undefined_names=undefined)

    async def listed(self, resolver: AgentConfigResolver) -> list[ScriptEntry]:
        """List the saved scripts in the order in which a name is looked up."""
        versions = await anyio.to_thread.run_sync(_versions_in, await _folders(resolver))
        async with self._reading:
            if len(self._entries) > _MAX_CACHED:
                self._entries.clear()
            for version in versions:
                if version not in self._entries:
                    self._entries[version] = await self._entry(version[0])
            return [self._entries[version] for version in versions]

    async def file_of(self, name: str, resolver: AgentConfigResolver) -> str:
        """Return the path of the saved script with that name."""
        scripts = await self.listed(resolver)
        if found := ScriptEntry.find(name, scripts):
            return found.file
        near = get_close_matches(name, [each.name for each in scripts], n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Save it in {' or '.join(_PROJECT_FOLDERS)}."
        if not resolver.config.trusted:
            hint = "The project is not trusted, so its scripts are ignored. To trust it, add `--approve`."
        raise WorkflowError(Code.MISSING_WORKFLOW, f"There is no saved script {name}. {hint}")

    async def _entry(self, file: Path) -> ScriptEntry:
        try:
            header = await self.workers.header((await read_source(None, str(file), "/")).text)
        except WorkflowError as error:  # It stays listed, so that running it by name reports the same error.
            header = Header(description=error.failure.message)
        return ScriptEntry(header.name or file.stem, str(file), header.description, header.when_to_use)


async def _folders(resolver: AgentConfigResolver) -> list[Path]:
    """List the folders to search. A project that nobody has chosen to trust cannot shadow the user's own scripts."""
    catalog = resolver.catalog
    users = [user_home(catalog.env) / _CLAUDE]
    if not resolver.config.trusted:
        return users
    ancestry = await anyio.to_thread.run_sync(project_folders, Path(catalog.cwd))
    projects = [folder / each for folder in ancestry for each in _PROJECT_FOLDERS]
    is_chosen = resolver.config.choices.trusted or not (await catalog.discover()).trusted_by_default
    return projects + users if is_chosen else users + projects


def _versions_in(folders: list[Path]) -> list[_FileVersion]:
    """List the scripts in those folders, without the dot files that editors and macOS leave beside them."""
    versions = []
    for file in (file for folder in dict.fromkeys(folders) for file in sorted(folder.glob("[!.]*.js"))):
        with suppress(OSError):
            stat = file.stat()
            versions.append((file, stat.st_ctime_ns, stat.st_size))
    return versions

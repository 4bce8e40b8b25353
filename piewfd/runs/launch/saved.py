"""Scripts that are known by name: a trusted project's, and then the user's own."""

from difflib import get_close_matches
from pathlib import Path

import anyio

from piewf_protocol.catalog import ScriptEntry
from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.agent.outfit import Outfitter
from piewfd.programs.program import Header
from piewfd.programs.script.workers import ScriptWorkers
from piewfd.runs.launch.source import read_source

_CLAUDE = ".claude/workflows"
_OF_PROJECT = (".pi/workflows", _CLAUDE)


async def saved_scripts(outfitter: Outfitter, workers: ScriptWorkers) -> list[ScriptEntry]:
    """In the order in which they are tried."""
    files = await anyio.to_thread.run_sync(_files_in, _folders(outfitter, trusted=bool(outfitter.footing.trusted)))
    return [await _entry(file, workers) for file in files]


async def file_of(name: str, outfitter: Outfitter, workers: ScriptWorkers) -> str:
    scripts = await saved_scripts(outfitter, workers)
    if found := ScriptEntry.called(name, scripts):
        return found.file
    near = get_close_matches(name, [each.name for each in scripts], n=1)
    hint = f"Did you mean {near[0]}?" if near else f"Save it in {' or '.join(_OF_PROJECT)}."
    if not outfitter.footing.trusted:
        hint = "The project is not trusted, so its own are left out. `--approve` trusts it."
    raise WorkflowError(Code.MISSING_WORKFLOW, f"There is no saved script {name}. {hint}")


def _folders(outfitter: Outfitter, *, trusted: bool) -> list[Path]:
    cwd, home = outfitter.catalog.cwd, outfitter.catalog.env.get("HOME")
    return [Path(cwd, each) for each in _OF_PROJECT if trusted] + ([Path(home, _CLAUDE)] if home else [])


def _files_in(folders: list[Path]) -> list[Path]:
    """Editors and macOS leave dot files beside the real ones."""
    return [file for folder in dict.fromkeys(folders) for file in sorted(folder.glob("[!.]*.js"))]


async def _entry(file: Path, workers: ScriptWorkers) -> ScriptEntry:
    try:
        header = await workers.header((await read_source(None, str(file), "/")).text)
    except WorkflowError as error:  # it keeps its name, so that running it says the same
        header = Header(description=error.failure.message)
    return ScriptEntry(header.name or file.stem, str(file), header.description, header.when_to_use)

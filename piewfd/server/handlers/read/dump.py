"""Handles `dump`, which writes a run's prompts, output and diffs as files, from its log."""

import shutil
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Dump
from piewf_protocol.results import Dumped
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.store import blobs
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.files import private
from piewfd.views.dump.fold import files_of
from piewfd.views.dump.values import File


async def dump(request: Dump, peer: Peer, supervisor: Supervisor) -> Dumped:
    output = Path(request.output)
    if not output.is_absolute() or "\0" in request.output:
        raise WorkflowError(
            Code.INVALID_REQUEST, f"`output` must be an absolute path, which {request.output!r} is not."
        )
    run = await supervisor.open(request.run_id)
    last = run.state.seq
    if request.at is not None and not 1 <= request.at <= last:
        message = f"The run has no event {request.at}: they go from 1 to {last}. `piewfctl events` shows their `seq`."
        raise WorkflowError(Code.INVALID_REQUEST, message)
    await run.journal.durable_or_stuck()
    reader = Reader(run.directory / LOG)
    history = (event for event, _ in islice(reader.read(run.journal.stored_size), request.at))
    with peer.patience():
        count = await anyio.to_thread.run_sync(_write, output, files_of(history, partial(blobs.read, run.directory)))
    return Dumped(run.state.run_id, str(output), reader.seq, count)


def _write(output: Path, files: Iterable[File]) -> int:
    """Write all the files and count them. On an error or a cancellation, remove those written. This blocks."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise WorkflowError(Code.INVALID_REQUEST, f"{output} is in the way. Name a folder that is new or empty.")
    output.mkdir(mode=0o700, parents=True, exist_ok=True)
    made, count = set[Path](), 0
    try:
        for path, content in files:
            anyio.from_thread.check_cancelled()
            top = output / path.partition("/")[0]
            if "/" in path:
                made.add(top)
                (output / path).parent.mkdir(parents=True, exist_ok=True)
            with open(output / path, "xb", opener=private) as file:  # so a second dump to one place stops at once
                made.add(top)
                file.write(content)
            count += 1
    except BaseException:
        for top in made:
            shutil.rmtree(top) if top.is_dir() else top.unlink(missing_ok=True)
        raise
    return count

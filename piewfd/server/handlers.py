"""The methods. Each checks its request, calls the engine, and answers."""

import os
from functools import singledispatchmethod
from pathlib import Path

import anyio
import msgspec

from piewf_protocol import PROTOCOL, __version__, methods, openrpc
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.results import (
    Checked,
    DaemonInfo,
    Delivered,
    Diagnostic,
    Obstacle,
    RunResult,
    Status,
    Stopped,
    Summary,
)
from piewf_protocol.states import AT_REST, ENDED
from piewfd.runs.archive import read_record
from piewfd.runs.launcher import read_source
from piewfd.runs.preflight import preflight
from piewfd.runs.run import Run
from piewfd.runs.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.server.subscription import deliver
from piewfd.system.clock import now
from piewfd.views import status as views


class Handlers:
    def __init__(self, supervisor: Supervisor, home: Path, socket: Path) -> None:
        self._supervisor = supervisor
        self._home = home
        self._socket = socket
        self._started_at = now()

    @singledispatchmethod
    async def handle(self, request: methods.Method[Json], peer: Peer) -> object:
        raise NotImplementedError(request.method)

    @handle.register
    async def _hello(self, request: methods.Hello, peer: Peer) -> DaemonInfo:
        if request.protocol not in (None, PROTOCOL):
            raise WorkflowError(
                Code.VERSION_MISMATCH,
                f"The daemon is piewfd {__version__} and speaks protocol {PROTOCOL}; this client "
                f"({request.version or 'of unknown version'}) speaks {request.protocol}. Upgrade the older one, "
                "then run `piewfctl daemon stop`. The next command starts the new daemon, and runs carry on.",
            )
        active = len(self._supervisor.live)
        return DaemonInfo(
            __version__, PROTOCOL, os.getpid(), str(self._socket), str(self._home), self._started_at, active
        )

    @handle.register
    async def _discover(self, request: methods.Discover, peer: Peer) -> dict[str, Json]:
        return openrpc.document()

    @handle.register
    async def _launch(self, request: methods.Launch, peer: Peer) -> RunResult:
        run_id = await self._supervisor.launch(request, await peer.launcher(request.context))
        if request.foreground if request.wait is None else request.wait:
            return await self._result(run_id, peer)
        return RunResult(run_id, "running")

    @handle.register
    async def _check(self, request: methods.Check, peer: Peer) -> Checked:
        launcher = await peer.launcher(request.context)
        source = await read_source(request.script, request.script_path, launcher.cwd)
        findings = await preflight(source.text, launcher, self._supervisor.services)
        diagnostics = [Diagnostic(error.code, "error", error.message, error.line) for error in findings.errors]
        diagnostics += [Diagnostic("WARNING", "warning", text, line) for text, line in findings.warnings.items()]
        return Checked(not findings.errors, sorted(diagnostics, key=lambda each: each.line or 0))

    @handle.register
    async def _status(self, request: methods.GetStatus, peer: Peer) -> Status:
        run = await self._supervisor.open(request.run_id)
        if not isinstance(run, Run):
            return views.status(run.state, run.directory)
        directory = run.record.directory
        status = views.status(run.state, directory, now())
        if await run.journal.durable_or_stuck():
            if status.state in AT_REST:
                await run.rested.wait()  # whoever reads "completed" will look for result.json next
            return status
        stored = await anyio.to_thread.run_sync(read_record, directory, run.journal.stored_size)
        message = f"The run's log cannot be written: {run.journal.trouble}. It goes on by itself once it can be."
        return msgspec.structs.replace(views.status(stored.state, directory), waiting_on=[Obstacle("storage", message)])

    @handle.register
    async def _list(self, request: methods.List, peer: Peer) -> list[Summary]:
        live = dict(self._supervisor.live)
        fresh = {run_id: views.summary(run.state, run.record.directory, now()) for run_id, run in live.items()}
        for run_id, run in live.items():
            if not await run.journal.durable_or_stuck() or run.state.state in AT_REST:
                del fresh[run_id]
        entries = await self._supervisor.archive.index.newest(request.cwd, request.limit)
        return [fresh.get(entry.summary.run_id, entry.summary) for entry in entries]

    @handle.register
    async def _wait(self, request: methods.Wait, peer: Peer) -> RunResult:
        return await self._result(request.run_id, peer)

    async def _result(self, run_id: str, peer: Peer) -> RunResult:
        run = await self._supervisor.open(run_id)
        if isinstance(run, Run):
            with peer.patience():
                await run.rested.wait()
        value = await run.journal.unpack(run.state.value) if run.state.value else None
        return views.result(run.state, run.journal.directory, value)

    @handle.register
    async def _stop(self, request: methods.Stop, peer: Peer) -> Stopped:
        try:
            state = (await self._supervisor.open(request.run_id)).state
        except WorkflowError as error:
            if error.code != Code.RUN_NOT_FOUND:
                raise
            return Stopped(request.run_id, "unknown", stopped=False, reason="unknown_run")
        if request.context.session_id not in (None, state.created.session_id):
            return Stopped(request.run_id, "unknown", stopped=False, reason="unknown_run")
        was_active = state.state not in ENDED
        final = (await self._supervisor.stop(state.run_id)).state.state
        if was_active and final == "stopped":
            return Stopped(state.run_id, final, stopped=True)
        return Stopped(state.run_id, final, stopped=False, reason="already_terminal")

    @handle.register
    async def _subscribe(self, request: methods.Subscribe, peer: Peer) -> Delivered:
        found = await self._supervisor.archive.find(request.run_id)
        with peer.patience():
            return await deliver(request, found, peer, self._supervisor)

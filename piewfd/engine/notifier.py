"""Runs the `notify` command when a run ends or needs a person. The command's failure never affects a run."""

import os
from collections.abc import Mapping
from pathlib import Path

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from piewf_protocol.base import Json
from piewf_protocol.states import INACTIVE
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.governor.governor import Governor
from piewfd.system.capture import Output, run_command
from piewfd.system.linux import memory_file
from piewfd.system.processes import PROCESS_TAG
from piewfd.system.secrets import redact
from piewfd.views.notices.notify import NotifyTracker

_TIMEOUT_SECONDS = 30
_MAX_CONCURRENT = 4

log = structlog.get_logger()


class Notifier:
    def __init__(self, tasks: TaskGroup, governor: Governor, home: Path) -> None:
        self.problem: str | None = None
        """The error from the last time that the command ran, if it failed."""
        self._tasks = tasks
        self._governor = governor
        self._home = home
        self._limiter = anyio.CapacityLimiter(_MAX_CONCURRENT)

    def review(self, run: StoredRun, notices: NotifyTracker, env: Mapping[str, str] | None = None) -> None:
        """Notify in the background if the run has something new. Without `env`, the command gets the daemon's."""
        if self._governor.settings.notify:
            self._tasks.start_soon(self._notify, run, notices, env or os.environ, run.state.state in INACTIVE)

    async def _notify(self, run: StoredRun, notices: NotifyTracker, env: Mapping[str, str], was_inactive: bool) -> None:
        await run.journal.try_durable()  # by then, a question with an automatic answer is gone
        if run.state.state in INACTIVE and not was_inactive:  # it is reviewed again once its files are written
            return
        if (facts := notices.fresh(run.state, run.directory)) is None:
            return
        try:
            async with self._limiter:
                code, output = await self._run(facts, {name: text for name, text in env.items() if name != PROCESS_TAG})
            fault = None if code == 0 else f"exit code {code}: {output.last_line or 'no output'}"
        except TimeoutError:
            fault = f"it took over {_TIMEOUT_SECONDS} seconds"
        except OSError as error:
            fault = str(error)
        self.problem = fault and f"The `notify` command failed: {redact(fault, env)}"
        if self.problem:
            log.error("cannot notify", run=run.state.run_id, cause=self.problem)

    async def _run(self, facts: Json, env: Mapping[str, str]) -> tuple[int | None, Output]:
        command = self._governor.settings.notify or ":"
        arguments = ["/bin/sh", "-c", "--", command] if isinstance(command, str) else command
        with memory_file(msgspec.json.encode(facts) + b"\n") as stdin:
            return await run_command(arguments, cwd=self._home, env=env, seconds=_TIMEOUT_SECONDS, stdin=stdin)

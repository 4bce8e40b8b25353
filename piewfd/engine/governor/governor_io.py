"""Does the governor's I/O: it reads the settings, saves the circuits and runs the timers."""

from functools import partial
from pathlib import Path

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from piewf_protocol.errors import WorkflowError
from piewf_protocol.governor import Account
from piewfd.engine.governor.circuit import Circuit
from piewfd.engine.governor.governor import Governor
from piewfd.settings import daemon
from piewfd.settings.daemon import DaemonSettings
from piewfd.system.clock import now, sleep_until
from piewfd.system.concurrency import race
from piewfd.system.files import replace_file

_SETTLING_SECONDS = 2
_EXPIRY_MS = 90 * 86_400_000

log = structlog.get_logger()


class _Saved(msgspec.Struct):
    settings: DaemonSettings = DaemonSettings()
    """The last valid settings, so that a bad edit and a restart do not lift a cap."""
    circuits: list[tuple[Account, Circuit]] = []


class GovernorIO:
    """Loads and watches `daemon.toml`, saves the circuits to disk, and wakes the governor when a block ends."""

    def __init__(self, governor: Governor, home: Path, settings_file: Path | None = None) -> None:
        self.file = settings_file or home / daemon.FILE
        self.problem: str | None = None
        self._governor = governor
        self._state_file = home / "governor.json"
        self._stored = msgspec.json.encode(_Saved())
        self._reading = anyio.Lock()

    async def load(self) -> None:
        """Load the saved circuits, settings and spend. Call it before any run is recovered."""
        try:
            self._stored = await anyio.Path(self._state_file).read_bytes()
            saved = msgspec.json.decode(self._stored, type=_Saved)
            self._governor.settings, self._governor.circuits = saved.settings, dict(saved.circuits)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            log.error("cannot read the providers' states", file=str(self._state_file), cause=str(error))
        await self._governor.daily_spend.open()

    async def start(self, tasks: TaskGroup) -> None:
        """Read the settings and begin to admit work. Call it after all runs are recovered."""
        self._governor.configure(await self._read())
        tasks.start_soon(self._watch)
        tasks.start_soon(self._save_and_publish)

    async def reload(self) -> None:
        async with self._reading:
            settings = await self._read()
            if settings == DaemonSettings() != self._governor.settings:  # an editor empties a file as it saves it
                await anyio.sleep(_SETTLING_SECONDS)
                settings = await self._read()
            if settings != self._governor.settings:
                log.info("settings reloaded", file=str(self.file))
                self._governor.configure(settings)

    async def _read(self) -> DaemonSettings:
        try:
            settings, self.problem = await anyio.to_thread.run_sync(daemon.load, self.file), None
        except WorkflowError as error:
            if self.problem != error.failure.message:
                log.error("bad settings", cause=error.failure.message)
            settings, self.problem = self._governor.settings, error.failure.message
        return settings

    async def _watch(self) -> None:
        """Reload after each edit. It watches the folders of the file and its link target, as editors replace files."""
        from watchfiles import awatch

        files = {self.file, Path(await anyio.Path(self.file).resolve())}
        edits = awatch(
            *{file.parent for file in files},
            watch_filter=lambda _, path: Path(path) in files,
            recursive=False,
            debounce=400,
            step=400,  # it wakes this often, even when nothing changes
        )
        try:
            async for _ in edits:
                await self.reload()
        except (OSError, RuntimeError) as error:
            log.error("cannot watch the settings, which are now read only at a launch", cause=str(error))

    async def _save_and_publish(self) -> None:
        """Save each change to disk and then publish it, so that no run acts on a change that a crash could lose."""
        governor = self._governor
        while True:
            revision = governor.revision
            await self._save()
            unblock_at = governor.next_unblock_at()  # Read first, or a block that ends in between is missed.
            governor.publish(revision)
            changed = partial(governor.changes.wait_for, lambda: governor.revision > governor.published)
            await (race(changed, partial(sleep_until, unblock_at)) if unblock_at else changed())

    async def _save(self) -> None:
        circuits, oldest = self._governor.circuits, now() - _EXPIRY_MS
        kept = [(account, each) for account, each in circuits.items() if max(each.answered_at, each.until) > oldest]
        if (content := msgspec.json.encode(_Saved(self._governor.settings, kept))) == self._stored:
            return
        try:
            await anyio.to_thread.run_sync(partial(replace_file, self._state_file, content, durable=True))
            self._stored = content
        except OSError as error:
            log.error("cannot keep the providers' states", file=str(self._state_file), cause=str(error))

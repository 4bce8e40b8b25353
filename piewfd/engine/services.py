"""The services that all the runs of a daemon, or of a remote worker, share."""

from pathlib import Path

from anyio.abc import TaskGroup

from piewfd.engine.governor.daily_spend import DailySpend
from piewfd.engine.governor.governor import Governor
from piewfd.engine.governor.governor_io import GovernorIO
from piewfd.engine.notifier import Notifier
from piewfd.harnesses.table import DEFAULT_HARNESS, HARNESSES, Harnesses
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.sessions import Sessions
from piewfd.sandbox.confinement import DaemonPaths
from piewfd.store.ledger import Ledger
from piewfd.store.trash import Trash
from piewfd.system.concurrency import Locks


class Services:
    def __init__(
        self,
        tasks: TaskGroup,
        daemon_paths: DaemonPaths,
        *,
        harnesses: Harnesses = HARNESSES,
        settings_file: Path | None = None,
    ) -> None:
        self.daemon_paths = daemon_paths
        self.harness = harnesses[DEFAULT_HARNESS](tasks, daemon_paths.runtime)
        self.governor = Governor(DailySpend(Ledger(daemon_paths.store / "usage.db")))
        self.governor_io = GovernorIO(self.governor, daemon_paths.store, settings_file)
        self.notifier = Notifier(tasks, self.governor, daemon_paths.store)
        self.sessions = Sessions()
        self.git_locks = Locks()
        self.trash = Trash(daemon_paths.store)
        self.cluster = Cluster(lambda: self.governor.settings.cluster)

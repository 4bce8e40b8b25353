"""What all runs share."""

from anyio.abc import TaskGroup

from piewfd.operations.agent.host.pool import HostPool
from piewfd.operations.confinement import Premises
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.sessions import Sessions
from piewfd.programs.script.workers import ScriptWorkers
from piewfd.runs.governor.governor import Governor
from piewfd.runs.governor.steward import Steward
from piewfd.runs.governor.treasury import Treasury
from piewfd.runs.launch.saved import SavedScripts
from piewfd.runs.notifier import Notifier
from piewfd.store.ledger import Ledger
from piewfd.system.locks import Locks


class Services:
    def __init__(self, tasks: TaskGroup, premises: Premises, treasury: type[Treasury] = Treasury) -> None:
        self.premises = premises
        self.workers = ScriptWorkers(tasks)
        self.saved = SavedScripts(self.workers)
        self.hosts = HostPool(tasks, premises.runtime)
        self.governor = Governor(treasury(Ledger(premises.store / "usage.db")))
        self.steward = Steward(self.governor, premises.store)
        self.notifier = Notifier(tasks, self.governor, premises.store)
        self.sessions = Sessions()
        self.git_locks = Locks()
        self.cluster = Cluster(lambda: self.governor.settings.cluster)

"""What all runs share."""

from anyio.abc import TaskGroup

from piewfd.operations.agent.host.pool import HostPool
from piewfd.operations.confinement import Premises
from piewfd.operations.sessions import Sessions
from piewfd.programs.script.workers import ScriptWorkers
from piewfd.runs.scheduler import Scheduler
from piewfd.system.locks import Locks

MACHINE_AGENTS = 32
SESSION_AGENTS = 16
MACHINE_COMMANDS = 256
RUN_COMMANDS = 128


class Services:
    def __init__(self, tasks: TaskGroup, premises: Premises) -> None:
        self.premises = premises
        self.workers = ScriptWorkers(tasks)
        self.hosts = HostPool(tasks, premises.runtime)
        self.agents = Scheduler(MACHINE_AGENTS, SESSION_AGENTS)
        self.commands = Scheduler(MACHINE_COMMANDS, MACHINE_COMMANDS)
        self.sessions = Sessions()
        self.git_locks = Locks()

"""What all runs share."""

from pathlib import Path

from anyio.abc import TaskGroup

from piewfd.operations.agent.host.pool import HostPool
from piewfd.operations.sessions import Sessions
from piewfd.programs.script.workers import ScriptWorkers
from piewfd.runs.scheduler import Scheduler
from piewfd.system.locks import Locks

MACHINE_AGENTS = 32
SESSION_AGENTS = 16
MACHINE_COMMANDS = 256
RUN_COMMANDS = 128


class Services:
    def __init__(self, tasks: TaskGroup, runtime_folder: Path) -> None:
        self.runtime_folder = runtime_folder
        self.workers = ScriptWorkers(tasks)
        self.hosts = HostPool(tasks, runtime_folder)
        self.agents = Scheduler(MACHINE_AGENTS, SESSION_AGENTS)
        self.commands = Scheduler(MACHINE_COMMANDS, MACHINE_COMMANDS)
        self.sessions = Sessions()
        self.git_locks = Locks()

"""When a run's operations may go ahead."""

from contextlib import AbstractAsyncContextManager

from piewfd.runs.scheduler import Lane
from piewfd.runs.services import RUN_COMMANDS, Services
from piewfd.views.state import Operation, State


class RunAdmission:
    def __init__(self, state: State, services: Services) -> None:
        group = state.created.session_id or state.run_id
        self._services = services
        self._agents = Lane(state.created.settings.concurrency, group)
        self._commands = Lane(RUN_COMMANDS, group)

    def slot(self, operation: Operation) -> AbstractAsyncContextManager[None]:
        if operation.request.kind == "agent":
            return self._services.agents.slot(self._agents)
        return self._services.commands.slot(self._commands)

import json
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import pytest

from piewf_protocol.errors import Failure
from piewf_protocol.scope import scope_path
from piewfd.engine.program import Call, Cancel, Fault, Returned, Threw, Value
from piewfd.languages.script.messages import Limits
from piewfd.languages.script.workers import ScriptWorkers
from tests.support.paper import deliver


@dataclass
class Played:
    """All that a script said, with the last word last."""

    said: list

    @property
    def value(self):
        assert isinstance(self.said[-1], Returned), self.said[-1]
        return self.said[-1].value

    @property
    def failure(self):
        assert isinstance(self.said[-1], Threw), self.said[-1]
        return self.said[-1].failure

    @property
    def calls(self):
        return [command for command in self.said if isinstance(command, Call)]

    @property
    def trail(self):
        return [(call.subject, scope_path(call.scope)) for call in self.calls]


def outcome_of(call):
    """An operation gives back its subject, but fails if that is `!` or `!` and its kind."""
    if call.subject in ("!", f"!{call.kind}"):
        return Fault(Failure("AGENT_FAILED", f"the {call.kind} failed"), f"path/{call.number}")
    worktree = {"path": f"/trees/{call.subject}", "branch": call.subject}
    value = {"worktree": worktree, "commit": None}.get(call.kind, call.subject)
    return Value(json.dumps(value, ensure_ascii=False).encode())


class PlayingWorkers(ScriptWorkers):
    async def play(self, source, args=None, dialect="pi"):
        """Answer calls in the order in which they are made, until the last word."""
        async with self.open(source, json.dumps(args, ensure_ascii=False).encode(), dialect=dialect) as program:
            said, waiting = [], deque()
            step = await program.start()
            while True:
                said += step
                if step and isinstance(step[-1], Returned | Threw):
                    return Played(said)
                waiting += (command for command in step if isinstance(command, Call))
                cancelled = {command.number for command in step if isinstance(command, Cancel)}
                waiting = deque(call for call in waiting if call.number not in cancelled) if cancelled else waiting
                call = waiting.popleft()
                step = await deliver(program, call.number, outcome_of(call))


@pytest.fixture(scope="session")
def workers_with():
    @asynccontextmanager
    async def workers_with(**limits):
        async with anyio.create_task_group() as tasks:
            yield PlayingWorkers(tasks, Limits(**limits))
            tasks.cancel_scope.cancel()

    return workers_with


@pytest.fixture(scope="module")
async def workers(workers_with):
    async with workers_with() as workers:
        yield workers


@pytest.fixture
def play(workers):
    return workers.play

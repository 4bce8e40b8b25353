"""Runs on paper: the real sandbox and replay, with a list for a log and no processes."""

import itertools
import random

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.program import Activation, Resolution, Value
from piewfd.engine.replay.replay import Replay
from piewfd.languages.script.analysis.rewrite import rewrite
from piewfd.languages.script.analysis.source import read
from piewfd.languages.script.messages import Limits, Start
from piewfd.languages.script.sandbox import Sandbox
from piewfd.model.state import RunState
from piewfd.store import logfile


class Script:
    """The real sandbox, in this process."""

    def __init__(self, source):
        self._sandbox = Sandbox(rewrite(read(source, Limits()), "pi"), Limits())

    def has_commands(self):
        return False

    async def start(self):
        return self._step(self._sandbox.start(Start(1, "", "null", [])))

    async def activate(self, resolutions):
        sent = [(call, each.json.decode() if isinstance(each, Value) else each, None) for call, each, _ in resolutions]
        taken, batches = self._sandbox.activate(sent, seconds=60)
        return taken, self._step(batches)

    def _step(self, batches):
        return [each for batch in batches for each in msgspec.json.decode(msgspec.json.encode(batch), type=Activation)]


async def deliver(program, call, outcome, budget=None):
    """Give a program one outcome, and return its commands."""
    return (await program.activate([Resolution(call, outcome, budget)]))[1]


class Paper:
    """A run whose log is a list. `choose` gives the outcomes that come next, from the operations in flight."""

    def __init__(self, log, choose, earlier=()):
        self.log, self.performed, self._choose = list(log), [], choose
        self.earlier, self.clock = self, None
        self.state, self._lineage = RunState.of(log[0]), Lineage() if earlier else None
        for event in log[1:]:
            self.state.apply(event)
        for event in [*earlier, *log] if earlier else []:
            self._lineage.apply(event)

    async def play(self, source):
        self.result = await Replay(self.state, self, self._lineage).play(Script(source), self)
        return self

    def append(self, event):
        line = logfile.encode(msgspec.structs.replace(event, seq=len(self.log) + 1))
        self.log.append(msgspec.json.decode(line, type=events.Event))
        self.state.apply(self.log[-1])
        if self._lineage:
            self._lineage.apply(self.log[-1])

    def pack(self, value):
        return Payload(value)

    async def unpack(self, payload):
        return msgspec.json.encode(payload.value)

    async def value_from(self, run_id, payload):
        return await self.unpack(payload)

    async def effects_of(self, cached, pack):
        return events.OperationEffects()

    async def cancel(self, operation):
        self.append(events.OperationCancelled(path=operation.path))

    async def wait_out_pause(self):
        pass

    async def keep_files(self, operation):
        pass

    async def carry_out(self, work, has_outcome, seconds=None):
        self.performed += [operation.path for _, operation in work]
        for outcome in self._choose(list(self.state.unsettled)):
            self.append(outcome)
        return True


def by_chance(seed, failure_rate):
    """Each result is unique, so that one that is paired with the wrong call shows."""
    dice, numbers = random.Random(seed), itertools.count()

    def choose(in_flight):
        for path in dice.sample(in_flight, dice.randint(1, len(in_flight))):
            if dice.random() < failure_rate:
                yield events.OperationFailed(path=path, error=Failure("AGENT_FAILED", "by chance"))
            else:
                yield events.OperationCompleted(path=path, value=Payload(next(numbers)))

    return choose

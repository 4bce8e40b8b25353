"""Runs on paper: the real sandbox and replay, with a list for a log and no processes."""

import itertools
import random

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewfd.programs.program import Step, Value
from piewfd.programs.script.analysis.rewrite import rewrite
from piewfd.programs.script.analysis.source import read
from piewfd.programs.script.limits import Limits
from piewfd.programs.script.messages import Start
from piewfd.programs.script.sandbox import Sandbox
from piewfd.runs.lineage.lineage import Lineage
from piewfd.runs.replay.replay import Replay
from piewfd.store import logfile
from piewfd.views.state import State


class Script:
    """The real sandbox, in this process."""

    def __init__(self, source):
        self._sandbox = Sandbox(rewrite(read(source, Limits()), "pi"), Limits())

    async def start(self):
        return self._step(self._sandbox.start(Start(1, "", "null", [])))

    async def hand_each(self, handings):
        sent = [(call, each.json.decode() if isinstance(each, Value) else each, None) for call, each, _ in handings]
        taken, batches = self._sandbox.hand_each(sent, seconds=60)
        return taken, self._step(batches)

    def _step(self, batches):
        return [each for batch in batches for each in msgspec.json.decode(msgspec.json.encode(batch), type=Step)]


class Paper:
    """A run whose log is a list. `choose` gives the outcomes that come next, from the operations in flight."""

    def __init__(self, log, choose, earlier=()):
        self.log, self.performed, self._choose = list(log), [], choose
        self.state, self._lineage = State.of(log[0]), Lineage() if earlier else None
        for event in log[1:]:
            self.state.apply(event)
        for event in [*earlier, *log] if earlier else []:
            self._lineage.apply(event)

    async def play(self, source):
        self.last_word = await Replay(self.state, self, self._lineage).play(Script(source), self)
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

    async def footprint_of(self, prior):
        return events.Footprint()

    async def wait_out_pause(self):
        pass

    async def carry_out(self, work, has_outcome):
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

"""Generates workflows and edits them. A script logs what each call has awaited, by a bookkeeping of its own."""

import copy
import itertools
import json
from dataclasses import dataclass, field

SHARED = "shared.txt"

_PRELUDE = """
const results = {}, promises = {};
const step = async (seen, name, call) => {
  log([name, ...seen].join(" "));
  try { results[name] = await call(); } finally { seen.add(name); }
};
const branch = async (seen, body) => { const own = new Set(seen); await body(own); return own; };
const join = (seen, others) => { for (const other of others) for (const name of other) seen.add(name); };
"""


@dataclass
class Call:
    """An `agent`, a `build` or a `check`. The first two write a file of their own, and commands print all files."""

    name: str
    kind: str
    lead: int
    """The seconds until it writes its file, which is also when an agent may fail."""
    rest: int
    """The seconds from then until it ends."""
    appends: bool
    """Whether it also adds a line to the shared file, as it ends."""
    version: int = 1

    @property
    def token(self):
        """What it writes. All checks are the same call."""
        return "check" if self.kind == "check" else f"{self.name}@{self.version}"

    @property
    def command(self):
        writes = [f"echo {self.token} > {self.name}.txt"] * (self.kind == "build")
        return "; ".join([*writes, *[f"echo {self.token} >> {SHARED}"] * self.appends, "cat *.txt; true"])


@dataclass
class Block:
    """A `sequence`, `parallel`, `all`, `race`, `pool` or `try` of steps, or a sequence in the `background`."""

    name: str
    kind: str
    steps: list
    is_awaited: bool = True


@dataclass
class Await:
    """Waits for a block that was started in the background, if one of that name comes before it."""

    name: str
    steps: list = field(default_factory=list)


def calls_in(step):
    return [step] if isinstance(step, Call) else [call for each in step.steps for call in calls_in(each)]


def blocks_in(step):
    return [step, *(block for each in step.steps for block in blocks_in(each))] if isinstance(step, Block) else []


class Author:
    """Writes random workflows, and edits them. Names are never used twice."""

    def __init__(self, dice):
        self._dice, self._numbers, self._promises = dice, itertools.count(1), []
        self._sharing = dice.choice([0, 0.25, 0.5])

    def write(self):
        return self._sequence(depth=2, length=self._dice.randint(2, 4))

    def edit(self, workflow):
        workflow, dice = copy.deepcopy(workflow), self._dice
        sequence = dice.choice([each for each in blocks_in(workflow) if each.kind in ("sequence", "background")])
        place = dice.randint(0, len(sequence.steps))
        background = [each for each in blocks_in(workflow) if each.kind == "background"]
        changeable = [each for each in calls_in(workflow) if each.kind != "check"]
        match dice.choice(["change", "change", "add", "remove", "await", "move"]):
            case "change" if changeable:
                call = dice.choice(changeable)
                call.version, call.rest = next(self._numbers), self._seconds()
            case "await" if background:
                block = dice.choice(background)
                block.is_awaited = not block.is_awaited
            case "remove" if sequence.steps:
                del sequence.steps[place - 1]
            case "move" if len(sequence.steps) > 1:
                sequence.steps.insert(place, sequence.steps.pop(dice.randrange(len(sequence.steps))))
            case _:
                sequence.steps.insert(place, self._step(depth=dice.randint(0, 1)))
        return workflow

    def _name(self, letter):
        return f"{letter}{next(self._numbers)}"

    def _seconds(self):
        return self._dice.randint(10, 2000)

    def _call(self, kind=None):
        kind = kind or self._dice.choice(["agent", "agent", "agent", "build", "check"])
        appends = kind != "check" and self._dice.random() < self._sharing
        return Call(self._name(kind[0]), kind, self._seconds(), self._seconds(), appends)

    def _sequence(self, depth, length=None, kind="sequence"):
        return Block(self._name("s"), kind, [self._step(depth) for _ in range(length or self._dice.randint(1, 2))])

    def _step(self, depth):
        dice = self._dice
        blocks = ["parallel", "parallel", "all", "background", "background", "race", "pool", "try"] if depth else []
        match kind := dice.choice([*["call"] * 4, *["await"] * bool(self._promises), *blocks]):
            case "call":
                return self._call()
            case "await":
                return Await(dice.choice(self._promises))
            case "background":
                block = self._sequence(depth - 1, kind=kind)
                block.is_awaited = dice.random() < 0.25
                self._promises.append(block.name)
                return block
            case "race":
                steps = [self._call("agent") for _ in range(2)]
                for each in steps:  # or one that goes on from its last turn would have a head start
                    each.lead = 0
            case "pool":
                steps = [self._task() for _ in range(dice.randint(3, 4))]
            case "try":
                steps = [self._call("agent"), self._call()]
            case _:
                steps = [self._sequence(depth - 1) for _ in range(2)]
        return Block(self._name("b"), kind, steps)

    def _task(self):
        work = self._call("agent")
        match self._dice.choice(["plain", "checked", "caught"]):
            case "checked":
                return Block(self._name("b"), "task", [work, self._call("check")])
            case "caught":
                return Block(self._name("b"), "try", [work])
        return work


def script_of(workflow):
    body = f"const seen = new Set(); {_code(workflow, set())} await Promise.all(Object.values(promises));"
    return f"{_PRELUDE}await withWorktree('w', async () => {{ {body} }});\nreturn results;"


def _code(step, promises):
    """Return a step's statements. `promises` are those that have surely been started by then."""
    if isinstance(step, Await):
        return f"join(seen, [await promises.{step.name}]);\n" if step.name in promises else ""
    if isinstance(step, Call):
        call = f"agent('{step.token}'" if step.kind == "agent" else f"shell({json.dumps(step.command)}"
        return f"await step(seen, '{step.name}', () => {call}, {{ label: '{step.name}' }}));\n"
    if step.kind in ("sequence", "task"):
        return "".join(_code(each, promises) for each in step.steps)
    if step.kind == "background":
        inside = set(promises)
        promises.add(step.name)
        start = f"promises.{step.name} = branch(seen, {_function(*step.steps, promises=inside)});\n"
        return start + _code(Await(step.name), promises) * step.is_awaited
    if step.kind == "try":
        attempt, *fallback = (_code(each, promises) for each in step.steps)
        return f"try {{ {attempt} }} catch {{ {''.join(fallback)} }}\n"
    bodies = [_function(each, promises=set(promises)) for each in step.steps]
    if step.kind == "pool":
        worker = "async (seen) => { while (queue.length) await queue.shift()(seen); }"
        return f"{{ const queue = [{', '.join(bodies)}];\n{_parallel(step.name, [worker, worker])} }}\n"
    if step.kind == "parallel":
        return _parallel(step.name, bodies)
    if step.kind == "all":
        return f"join(seen, await Promise.all([{', '.join(f'branch(seen, {each})' for each in bodies)}]));\n"
    entries = (f"promises.{each.name} = branch(seen, {body})" for each, body in zip(step.steps, bodies, strict=True))
    return f"""{{ const winner = await Promise.race([{", ".join(entries)}]);
        results.{step.name} = [...winner].at(-1); join(seen, [winner]); }}\n"""


def _function(*steps, promises):
    return f"async (seen) => {{ {''.join(_code(each, promises) for each in steps)} }}"


def _parallel(name, bodies):
    branches = ", ".join(f"k{number}: () => branch(seen, {body})" for number, body in enumerate(bodies))
    return f"join(seen, Object.values(await parallel('{name}', {{ {branches} }})));\n"

"""`make soak`: cut a disk's power at random moments, while runs work in the repository and the store that are on it.

After each cut the repository must pass `git fsck`, and every agent that a client was told had finished must still be
finished, with its transcript and its files. No such agent may be asked again, and each run must end with the
right files.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from piewf_protocol.methods import Delete, Hello
from piewf_protocol.states import ENDED
from piewfctl.pi.runtime import installed
from tests.support.disk import on_disk
from tests.support.worktrees import branch_of, with_identity
from tests.support.world import scratch_world

RUNS_AT_ONCE = 2
SCRIPT = Path(__file__).with_name("power.js").read_text()
STEPS = [f"{round}{step}" for round in "12" for step in "abcxyz"]


class Soak:
    def __init__(self, world, disk, dice):
        self.world, self.disk, self.dice = world, disk, dice
        self.faults, self.going, self.runs, self.cuts = [], {}, 0, 0
        self.requests_when_finished = {}

    def finished_agents(self, run):
        log = self.world.events(run)
        labels = {event["path"]: event["label"] for event in log if event.get("kind") == "agent"}
        transcripts = {event["path"]: event["transcript"] for event in log if event["type"] == "agent.started"}
        done = [event["path"] for event in log if event["type"] == "operation.completed" and event["path"] in labels]
        return {labels[path]: transcripts[path] for path in done}

    def cut(self):
        while len(self.going) < RUNS_AT_ONCE:
            self.runs += 1
            self.going[self.world.launch(SCRIPT, args=f"r{self.runs}")] = f"r{self.runs}"
        time.sleep(self.dice.uniform(0, 1.5))
        told = {run: self.finished_agents(run) for run in self.going}
        is_working = any(self.world.status(run).state not in ENDED for run in self.going)
        time.sleep(self.dice.uniform(0, 0.05))
        self.disk.cut()
        self.cuts += is_working
        self.check_repository(["fsck", "--no-dangling"], ["log", "--all"])
        self.world.call(Hello())  # a new daemon, which removes any lock that the cut left on a run's branch
        self.check_repository(["-c", "core.fsync=all", "gc", "--quiet"])  # or the next cut would damage its work
        for run, agents in told.items():
            self.check_agents(run, agents)
        for run in list(self.going):
            if self.world.status(run).state in ENDED:
                self.collect(run)
            else:
                self.world.resume(run)

    def check_repository(self, *commands):
        for command in commands:
            done = subprocess.run(["git", *command], cwd=self.world.project, env=self.world.env, capture_output=True)
            if done.returncode or done.stderr:
                self.faults.append(("corrupt repository", done.stderr.decode()))

    def check_agents(self, run, told):
        finished, requests = self.finished_agents(run), Counter(self.world.tasks)
        self.faults += [("agent lost", label) for label in told.keys() - finished.keys()]
        for label, transcript in finished.items():
            self.requests_when_finished.setdefault(label, requests[label])
            if "piewf.result" not in (self.world.directory(run) / transcript).read_text():
                self.faults.append(("agent lost", f"the transcript of {label}"))
            _, place, round = label.split()
            if not {f"{round}{turn}" for turn in "abc"} <= set(self.steps_in(run, place)):
                self.faults.append(("wrong file", f"of the finished {label}"))

    def steps_in(self, run, place):
        if place == "here":
            return [line for step in STEPS for line in self.world.lines(f"out/{self.going[run]}-{step}")]
        return self.world.git("show", f"{branch_of(run, place)}:steps").split()

    def collect(self, run):
        if error := self.world.wait(run).error:
            self.faults.append(("run lost", error))
        else:
            found = {place: self.steps_in(run, place) for place in ("one", "two", "here")}
            self.faults += [("wrong file", (place, steps)) for place, steps in found.items() if steps != STEPS]
            subjects = self.world.git("log", "--reverse", "--format=%s", f"main..{branch_of(run, 'two')}").split("\n")
            if [each for each in subjects if each in STEPS] != STEPS:
                self.faults.append(("wrong file", f"the commits of the worktree two: {subjects}"))
        self.world.call(Delete(run_id=run, force=True, context=self.world.context()))
        del self.going[run]

    def run(self, cuts):
        while self.cuts < cuts and not self.faults:
            self.cut()
        for run in [] if self.faults else list(self.going):
            self.collect(run)
        requests = Counter(self.world.tasks)
        self.faults += [
            ("agent repeated", it) for it, then in self.requests_when_finished.items() if requests[it] > then
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("Cutting the power needs root, to mount a disk: sudo -E .venv/bin/python -m tests.soak.power")
    with scratch_world(installed(os.environ)) as world, on_disk(world) as disk:
        with_identity(world)
        soak = Soak(world, disk, random.Random(options.seed))
        soak.run(options.cuts)
    for fault in soak.faults:
        print(*fault)
    counts = Counter(kind for kind, _ in soak.faults)
    print(f"\n{soak.cuts} power cuts, {soak.runs} runs, {len(soak.requests_when_finished)} finished agents checked")
    for kind in ("corrupt repository", "run lost", "agent lost", "agent repeated", "wrong file"):
        print(f"{kind}: {counts[kind]}")
    sys.exit(bool(soak.faults))


if __name__ == "__main__":
    main()

"""`make soak`: kill -9 the daemon, its agent hosts and its script workers at random, while runs are going.

A run is lost if it does not complete with the value that its own log implies. An operation is repeated if it runs
again after its outcome was stored, and so is an agent's turn that was in its transcript. Both counts must be 0,
and no process may outlive the last daemon.
"""

import argparse
import json
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from piewf_protocol.methods import Delete
from piewfctl.pi.runtime import installed
from tests.support.world import scratch_world

RUNS_AT_ONCE = 3
SCRIPT = Path(__file__).with_name("workflow.js").read_text()
VICTIMS = ["daemon"] * 4 + ["host"] * 2 + ["worker"] * 4


def whole_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Soak:
    def __init__(self, world, dice, commands):
        self._begun, self._requests_counted, self._commands = Counter(), 0, commands
        self.world, self.dice = world, dice
        self.kills, self.lost, self.finished = Counter(), [], 0
        self.going = {}
        self.runs_when_stored = {}
        """For each piece of finished work, how often it had been begun when it was first seen on disk."""

    def begun(self):
        """How often each turn has been asked for, and each command started."""
        requests = self.world.model.requests[self._requests_counted :]
        self._requests_counted += len(requests)
        self._begun.update((request.task.partition("\n")[0], request.turn) for request in requests)
        self._begun.update(self._commands.read().splitlines())
        return self._begun

    def note_stored_work(self):
        stored = []
        for directory in self.going.values():
            log = whole_lines(directory / "events.jsonl")
            titles = {event["path"]: event["title"] for event in log if event.get("kind") == "shell"}
            stored += [titles.get(event["path"]) for event in log if event["type"] == "operation.completed"]
            for transcript in directory.glob("transcripts/*"):
                messages = [entry["message"] for entry in whole_lines(transcript) if "message" in entry]
                tasks = [message["content"][0]["text"] for message in messages if message["role"] == "user"]
                turns = sum(message.get("stopReason") == "toolUse" for message in messages)
                stored += [(tasks[0].partition("\n")[0], turn) for turn in range(turns)]
        begun = self.begun()  # read second, so that it holds every start of what is stored
        for work in filter(None, stored):
            assert begun[work], f"{work} is stored, but was not seen to begin"
            self.runs_when_stored.setdefault(work, begun[work])

    def top_up(self):
        while len(self.going) < RUNS_AT_ONCE:
            args = {"tag": f"r{self.finished + len(self.going)}", "begun": self._commands.name}
            run = self.world.launch(SCRIPT, args=args, concurrency=3)
            self.going[run] = self.world.directory(run)

    def collect(self, run):
        result = self.world.wait(run)
        self.note_stored_work()
        if result.state != "completed" or not self.is_right(result.value, run):
            self.lost.append((run, result.error or result.value))
        self.world.call(Delete(run_id=run, force=True, context=self.world.context()))
        del self.going[run]
        self.finished += 1

    def is_right(self, value, run):
        log = self.world.events(run)
        titles = {event["path"]: event["title"] for event in log if "title" in event}
        handed = [titles[event["path"]] for event in log if event["type"] == "operation.completed"]
        winners = list({title.split()[-1]: title for title in reversed(handed) if " race " in title}.values())
        files = self.world.git("ls-tree", "--name-only", value["branch"]).split()
        return (
            value["order"] == sorted(winners, key=handed.index)
            and all(place == value["order"].index(winner) for winner, place in value["pairs"].values())
            and files == ["README.md", *value["pairs"]]
        )

    def kill_one(self):
        victim = self.dice.choice(VICTIMS)
        targets = {"daemon": lambda: [self.world.daemon], "host": self.world.hosts, "worker": self.world.workers}[
            victim
        ]()
        time.sleep(self.dice.expovariate(1 / 0.3))
        self.note_stored_work()
        if all(whole_lines(each / "events.jsonl")[-1]["type"] == "run.completed" for each in self.going.values()):
            return  # a kill counts only if it hits a run
        with suppress(psutil.NoSuchProcess, IndexError):
            if victim == "daemon":
                self.world.crash()
            else:
                self.dice.choice(targets).kill()
            self.kills[victim] += 1
        self.note_stored_work()

    def run(self, kills):
        while self.kills.total() < kills:
            self.top_up()
            self.kill_one()
            for run in [run for run in self.going if self.world.status(run).state != "running"]:
                self.collect(run)
            if sys.stderr.isatty():
                print(f"\r{self.kills.total()} kills, {self.finished} runs", end="", file=sys.stderr)
        for run in list(self.going):
            self.collect(run)
        begun = self.begun()
        return [work for work, times in self.runs_when_stored.items() if begun[work] > times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with scratch_world(installed(os.environ)) as world, (world.root / "begun").open("w+") as commands:
        soak = Soak(world, random.Random(options.seed), commands)
        repeated = soak.run(options.kills)
        world.stop_daemon()
        leftovers = world.processes()
        for fault in [*soak.lost, *repeated, *leftovers]:
            print(fault)
        kills = ", ".join(f"{count} of the {victim}" for victim, count in sorted(soak.kills.items()))
        print(f"\n{soak.kills.total()} kills: {kills}")
        print(f"{soak.finished} runs, of {len(soak.runs_when_stored)} commands and turns")
        print(f"runs lost: {len(soak.lost)}\noperations repeated: {len(repeated)}\nprocesses left: {len(leftovers)}")
    sys.exit(bool(soak.lost or repeated or leftovers))


if __name__ == "__main__":
    main()

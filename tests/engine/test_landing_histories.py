"""Whatever retries, rebases, hand fixes and drops come between landings, a landing only adds what it should."""

import random
from contextlib import suppress

import pytest

from piewf_protocol.errors import WorkflowError
from tests.support.landing import fixes, land
from tests.support.worktrees import files_on, root_of, with_identity
from tests.support.world import bash

COMMANDS = (
    "echo # > work#",
    "echo # > work#; git add -A; git commit -qm 'Add work#'",
    "git pull -q --no-rebase $PROJECT main; : #",
    "git pull -q --rebase $PROJECT main; : #",
    "cd $PROJECT; echo # > user#; git add user#; git commit -qm 'Add user#' user#",
    "touch bad; : #",
)
"""Each only adds files. A `#` becomes a new number."""
OPTIONS = {"check": "! test -e bad", "message": f"Fix it\n\n{bash('rm -f bad')}"}


class Story:
    """One worktree, and the things that people do with it."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.commands = [self._command() for _ in range(3)]
        self.runs, self.landings = [world.ended(self._script(), args=OPTIONS)], []

    def _command(self, *choices):
        return self.random.choice(choices or COMMANDS).replace("#", str(self.random.getrandbits(32)))

    def _script(self):
        endings = ("", "await land('w', args);", "await land('w', { ...args, resolve: true });")
        return fixes(w=self.commands) + self.random.choice(endings)

    def move_main(self):
        self.world.obey(self._command(COMMANDS[4]))

    def retry(self):
        self.commands[self.random.randrange(3)] = self._command()
        self.runs.append(self.world.retry(self.random.choice(self.runs), script=self._script()))
        self.world.wait(self.runs[-1])

    def land(self):
        names, resolve = self.random.choice([(), ("w",)]), self.random.random() < 0.5
        self.landings.append(land(self.world, self.random.choice(self.runs), *names, resolve=resolve, **OPTIONS).run_id)

    def retry_a_landing(self):
        if self.landings:
            self.world.wait(self.world.retry(self.random.choice(self.landings)))

    def fix_by_hand(self):
        if (root := root_of(self.world, self.runs[0])).exists():
            self.world.obey(f"cd {root}; {self._command(*COMMANDS[2:4])}\n{self._command(COMMANDS[1])}")

    def drop(self):
        self.world.ctl("drop", self.runs[-1])


@pytest.mark.parametrize("seed", range(8))
def test_no_landing_removes_a_file_or_brings_a_failing_or_an_uncommitted_one(engine, seed):
    with_identity(engine)
    engine.env["PROJECT"] = str(engine.project)
    if seed % 2:
        engine.write("draft", "mine\n")
    story = Story(engine, seed)
    steps = [*[story.move_main, story.retry, story.land] * 2, story.retry_a_landing, story.fix_by_hand, story.drop]

    for step in story.random.sample(steps, len(steps)):
        with suppress(WorkflowError):  # A refusal is as good.
            step()

    assert engine.git("log", "--diff-filter=DM", "--format=%s", "main") == ""
    assert not {"draft", "bad"} & set(files_on(engine, "main"))

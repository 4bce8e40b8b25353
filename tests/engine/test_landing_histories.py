"""Whatever retries, rebases, hand fixes and drops come between landings, a landing only adds what it should."""

import random
from contextlib import suppress

import pytest

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import GetDiff
from piewf_protocol.states import ENDED
from tests.support.landing import fixes, land, start_landing
from tests.support.worktrees import files_on, root_of, with_identity
from tests.support.world import bash, until

COMMANDS = (
    "echo # > work#",
    "echo # > work#; git add -A; git commit -qm 'Add work#'",
    "git pull -q --no-rebase $PROJECT main; : #",
    "git pull -q --rebase $PROJECT main; : #",
    "cd $PROJECT; echo # > user#; git add user#; sed -i '$s/.*/user#/' text; git commit -qam 'Add user#'",
    "sed -i '1s/.*/work#/' text",
    "touch bad; : #",
)
"""None removes a file, and only the user edits the last line of `text`. A `#` becomes a new number."""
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

    def borrow(self):
        parent = self.random.choice(self.runs)
        self.runs.append(self.world.ended(fixes(w=self._command(COMMANDS[0])), parent_run_id=parent, args=OPTIONS))

    def land_while_others_work(self):
        gate = self.world.gate(f"gate{len(self.landings)}")
        self.landings.append(start_landing(self.world, self.runs[-1], check=f"{gate.command}; {OPTIONS['check']}"))
        until(lambda: gate.arrivals or self.world.status(self.landings[-1]).state in ENDED)
        try:
            self.borrow()
        finally:
            gate.open()
            self.world.wait(self.landings[-1])

    def land(self):
        names, resolve = self.random.choice([(), ("w",)]), self.random.random() < 0.5
        self.landings.append(land(self.world, self.random.choice(self.runs), *names, resolve=resolve, **OPTIONS).run_id)

    def retry_a_landing(self):
        if self.landings:
            self.world.wait(self.world.retry(self.random.choice(self.landings)))

    def fix_by_hand(self):
        if (root := root_of(self.world, self.runs[0])).exists():
            self.world.obey(f"cd {root}; {self._command(*COMMANDS[2:4])}\n{self._command(COMMANDS[1])}; true")

    def drop(self):
        self.world.ctl("drop", self.runs[-1])


@pytest.mark.parametrize("seed", range(8))
def test_all_that_is_said_to_have_landed_is_there_and_nothing_is_removed_or_leaked(engine, seed):
    with_identity(engine)
    engine.env["PROJECT"] = str(engine.project)
    engine.write("text", "first\n" + "\n" * 9 + "user\n")
    engine.commit("Add text")
    if seed % 2:
        engine.write("draft", "mine\n")
    story = Story(engine, seed)
    steps = [*[story.move_main, story.retry, story.land] * 2, story.retry_a_landing, story.fix_by_hand, story.drop]
    steps += [story.borrow, story.land_while_others_work]

    for step in story.random.sample(steps, len(steps)):
        with suppress(WorkflowError):  # A refusal is as good.
            step()

    assert engine.git("log", "--diff-filter=D", "--format=%s", "main") == ""
    assert engine.git("log", "--grep=Workflow-Run", "-G^user", "--format=%s", "main") == ""
    assert not {"draft", "bad"} & set(files_on(engine, "main"))
    for run in (each for each in story.runs if engine.status(each).worktrees[0].landed):
        changed = engine.call(GetDiff(run_id=run, stat=True, context=engine.context())).worktrees
        assert {file.path for each in changed for file in each.files if file.added} - {"bad"} <= set(
            files_on(engine, "main")
        )

"""Runs generated workflows in the real engine, with real commands and git. Agents are scripted, on a virtual clock."""

import json
from pathlib import Path

from piewfctl.demo.model import Response
from piewfd.engine.archive.record import read_events
from tests.differential.oracle import Observed
from tests.differential.workflows import SHARED, calls_in, script_of
from tests.support.world import bash

_REFUSAL = Response(400, '{"error": {"message": "as planned"}}')


class OnEngine:
    def __init__(self, engine):
        self._engine = engine

    def run(self, workflow, failing, parent=None, rerun=None):
        engine, agents = self._engine, {each.token: each for each in calls_in(workflow)}
        engine.model.reset()
        engine.model.direct = lambda token: _directions(agents[token])
        engine.model.refuse = lambda request, _: (
            _REFUSAL if request.turn and agents[request.task].name in failing else None
        )
        if parent:
            run = engine.retry(parent, script=script_of(workflow), rerun=[rerun] if rerun else [])
        else:
            run = engine.launch(script_of(workflow), concurrency=16)
        result = engine.wait(run)
        log = read_events(engine.directory(run))
        self._check_requests(run)
        return Observed(log, result.value if result.state == "completed" else None, self._files(run))

    def fresh(self, workflow, failing):
        return self.run(workflow, failing)

    def _check_requests(self, run):
        """The oracle takes the log's word for what was reused."""
        reused = {each.label for each in self._engine.status(run).agents if each.reused_from}
        assert not reused & {task.partition("@")[0] for task in self._engine.tasks}

    def _files(self, run):
        """Read the worktree, and check that its branch has the same."""
        [worktree] = self._engine.status(run).worktrees
        assert not self._engine.git("status", "--porcelain", cwd=worktree.path)
        assert self._engine.git("rev-parse", "HEAD", cwd=worktree.path) == self._engine.git(
            "rev-parse", worktree.branch
        )
        return {each.name: each.read_text().split() for each in Path(worktree.path).glob("*.txt")}


def _directions(agent):
    write = json.dumps({"path": f"{agent.name}.txt", "content": f"{agent.token}\n"})
    append = [bash(f"echo {agent.token} >> {SHARED}")] * agent.appends
    steps = [f"@sleep {agent.lead * 1000}", f"@tool write {write}", f"@sleep {agent.rest * 1000}", *append]
    return "\n".join([*steps, f"@result {json.dumps({'result': f'echo:{agent.token}'})}"])

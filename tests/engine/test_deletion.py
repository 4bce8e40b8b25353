"""`delete`, `doctor cleanup` and the `retention` setting."""

import json

from tests.support.queries import listed
from tests.support.scripts import EDIT
from tests.support.worktrees import delete
from tests.support.world import refusal, until


def test_force_drops_unmerged_commits_and_backups_but_never_a_run_that_is_active_or_needed(engine, gate):
    run, going = engine.ended(EDIT), engine.launch(f"await shell(`{gate.command}`)")
    child = engine.retry(run, script=EDIT.replace("> x", "> y"))
    engine.result(child)
    borrower = engine.ended("return 1", parent_run_id=child)

    assert "piewfctl stop" in refusal(delete, engine, going, force=True).message
    assert borrower[:8] in refusal(delete, engine, child, force=True).message
    for each in (borrower, child):
        assert each[:8] in refusal(delete, engine, run, force=True).message
        delete(engine, each)
    assert len(engine.git("for-each-ref").splitlines()) == 3
    delete(engine, run, force=True)
    assert engine.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_cleanup_is_a_dry_run_first_and_spares_what_it_must(engine):
    plain, unmerged, parent = engine.ended("return 1"), engine.ended(EDIT), engine.ended("throw 1")
    engine.wait(child := engine.retry(parent))
    resumable = engine.ended("await agent('x')", budget={"tokens": {"hard": 0}})
    elsewhere = engine.ended("return 1", context=engine.context(cwd=engine.write("sub/x", "").parent))
    assert engine.output("doctor", "cleanup") == "No run of this folder ended over 90 days ago."

    dry = json.loads(engine.output("doctor", "cleanup", "--older-than-days", "0", "--json"))
    assert {run["runId"]: run["deleted"] for run in dry} == {plain: True, unmerged: False, parent: True, child: True}
    assert len(listed(engine)) == 6

    assert engine.output("doctor", "cleanup", "--older-than-days", "0", "--yes").endswith("Deleted 3 runs.")
    assert listed(engine) == [elsewhere, resumable, unmerged]


def test_retention_keeps_the_newest_runs_and_those_with_unmerged_work(engine):
    engine.settings({"retention": {"maxTerminalRuns": 2}})
    unmerged = engine.ended(EDIT)
    runs = [engine.ended("return 1") for _ in range(4)]

    assert until(lambda: listed(engine) == [runs[3], runs[2], unmerged])


def test_retention_spares_runs_that_end_together(engine, gate):
    engine.settings({"retention": {"maxTerminalRuns": 1}})
    script = engine.write("flow.js", f"await shell(`{gate.command}`); return 1")
    clients = [engine.spawn("run", script) for _ in range(4)]
    gate.reached(4)
    gate.open()

    assert [engine.finish(client).stdout for client in clients] == ["1\n"] * 4

"""The next daemon recovers a run from its log."""

import shutil

import pytest

from piewf_protocol.locations import runtime_folder
from tests.support.races import race_through_crashes


def test_after_a_reboot_a_run_waits_for_a_resume_and_takes_that_clients_environment(engine, gate):
    engine.env["KEY"] = "old"
    run = engine.launch(f"await shell('echo $KEY >> keys'); await shell(`{gate.command}; echo $KEY >> keys`)")
    gate.reached()
    engine.crash()
    shutil.rmtree(runtime_folder(engine.env))

    done = engine.ctl("wait", run)
    assert done.returncode == 1 and f"piewfctl resume {run[:8]}" in done.stderr
    assert engine.status(run).state == "interrupted"
    gate.open()
    engine.output("resume", run, env={**engine.env, "KEY": "new"})
    assert engine.lines("keys") == ["old", "new"]


@pytest.mark.parametrize("seed", range(4))
def test_races_pair_the_same_way_through_crashes_and_a_retry_and_no_finished_agent_is_asked_again(engine, seed):
    engine.model.direct = lambda task: f"{task}\n@sleep 30"  # or the run would end before the first crash
    race_through_crashes(engine, seed)

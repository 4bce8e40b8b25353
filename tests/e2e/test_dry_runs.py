"""`--dry-run`: a whole run in which nothing is done."""

import pytest


@pytest.mark.cold
def test_it_needs_no_pi(world):
    world.env["PIEWF_PI"] = "/nowhere/pi"
    script = 'await agent("One."); return agent("Two.", { model: "acme/large:high" })'
    ended = world.wait(world.launch(script, dry_run=True))
    assert (ended.value, ended.dry_run.agents) == ("[Simulated] Response 2", {"default": 1, "acme/large": 1})
    assert world.wait(world.retry(ended.run_id)).state == "completed"


def test_review_loop_is_played_with_its_roles_and_another_function_is_not_run(world):
    world.settings({"modelAliases": {"reviewer-model": "acme/critic:high"}})
    looped = world.wait(world.launch('return reviewLoop({ task: "Fix it." })', dry_run=True))
    assert looped.dry_run.agents == {"scripted/echo": 1, "acme/critic": 1}

    world.install_example("function.ts")
    run = world.launch('return fixUntilGreen({ check: "make" })', dry_run=True)
    assert world.result(run) == {"green": True, "fixes": 1}
    assert [event["kind"] for event in world.events(run, "operation.requested")] == ["function"]

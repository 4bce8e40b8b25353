"""`why`. What it advises is typed into a shell, to see that it works."""

from tests.support.queries import comes_to, why


def test_a_failure_leads_to_the_evidence_and_to_a_retry_that_can_work(world):
    run = world.ended("if ((await shell('cat fixed')).exitCode) throw new Error('not fixed'); return 'fine'")
    [reason] = why(world, run)["reasons"]
    assert reason["details"] == ["Its last command, `cat fixed`, exited with 1."]
    retry, output, _ = (each["command"] for each in reason["advice"])
    assert "No such file" in world.obey(output)
    world.write("fixed", "")
    assert world.obey(retry) == '"fine"'
    assert comes_to(world, run, "retried")["message"].endswith("is completed.")
    assert [each["kind"] for each in why(world, run)["reasons"]] == ["retried", "failed"]

    refused = world.ended("await agent('@fail 400 9\\nDo the thing', {label: 'doer'})")
    [reason] = why(world, refused)["reasons"]
    assert reason["details"] == ["It failed at agent 1 (doer)."]
    assert "Do the thing" in world.obey(reason["advice"][1]["command"])

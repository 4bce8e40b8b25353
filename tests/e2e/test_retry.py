"""A retry pays only for what failed, changed or was forced."""

from piewf_protocol.methods import Context, Retry, Stop
from tests.support.scripts import BRANCHES
from tests.support.world import bash, refusal


def test_an_edit_reruns_that_agent_what_follows_in_its_branch_and_what_follows_the_join(world):
    run = world.ended(BRANCHES)

    _, tasks = world.retried(run, script=BRANCHES.replace("left two", "left 2"))

    assert tasks == ["left 2", "left three", "after"]


def test_a_stopped_or_timed_out_agent_goes_on_from_its_last_finished_turn(world):
    task = "\n".join(["Work.", bash("echo first >> calls"), "@hold reply"])
    stopped = world.launch("return agent(args)", args=task)
    world.asked(2)
    world.call(Stop(run_id=stopped))
    timed_out = world.retry(stopped, script="return agent(args, {timeoutMs: 200})")
    assert world.wait(timed_out).error.code == "AGENT_TIMEOUT"
    world.model.release("reply")

    last = world.retry(timed_out, script="return agent(args, {timeoutMs: 600000})")

    world.result(last)
    assert world.lines("calls") == ["first"]
    usage = world.status(last).usage
    assert (usage.tokens, usage.agent_launches) == (220, 1)


def test_a_retry_is_refused_for_the_wrong_state_a_busy_lineage_or_lost_trust_or_tools(world, gate):
    def refused(run, **parameters):
        failure = refusal(world.call, Retry(**{"run_id": run, "context": world.context(), **parameters}))
        assert failure.code == "RESUME_INCOMPATIBLE"
        return failure.message

    extension = world.install("stamp.ts")
    session = Context(cwd=str(world.project), env=world.env, session_id="s", trusted=True)
    run = world.ended("await agent('@fail 400 9')", context=session)
    assert "No run has the ID" in refused("nothing")
    assert "is failed, not stopped" in refused(run, expected_state="stopped")
    assert "not trusted now" in refused(run, context=world.context(trusted=False))
    extension.unlink()
    assert "stamp.ts" in refused(run)

    child = world.retry(run, script=f"await shell(`{gate.command}`)")
    assert f"already has a retry, {child[:8]}" in refused(run)
    assert "piewfctl wait" in refused(child)
    world.call(Stop(run_id=child))
    assert "is stopped" in refused(child, context=session)

"""`worktreeSetup` is shown as a command."""

from piewf_protocol.methods import GetArtifact, GetTimeline, GetTree
from tests.support.world import run_in, until

SCRIPT = "await withWorktree('fix', () => shell('echo work'))"


def test_a_set_up_can_be_watched_while_it_runs_and_read_afterwards(world, gate):
    command = f"echo installing; {gate.command}; echo installed"
    world.settings({"worktreeSetup": command})
    run = world.launch("await checkpoint({ name: 'go', prompt: 'Go?', context: null });" + SCRIPT)
    follower = world.spawn("logs", run, "worktreeSetup")
    assert "waiting for the run to start this command" in follower.stderr.readline()
    world.reaches(run, "awaiting_input")
    world.output("respond", run, "--name", "go", "--approve")

    assert follower.stdout.readline() == "installing\n"
    node = until(lambda: next((n for n in world.call(GetTree(run_id=run)).nodes if n.last_line == "installing"), None))
    assert (node.kind, node.title, node.state, node.command) == ("shell", "worktreeSetup (fix)", "running", command)
    why = world.output("why", run)
    assert "the command `worktreeSetup (fix)`" in why and "piewfctl logs" in why

    gate.open()
    assert follower.stdout.read() == "installed\n"
    world.result(run)
    assert world.output("logs", run, "fix") == "installing\ninstalled"
    assert world.output("logs", run, "1") == "work"
    assert "worktreeSetup (fix) | installed\n@fix: echo work | work" in world.output("logs", run)
    assert world.call(GetArtifact(run_id=run, kind="result", path=node.id)).text == "installing\ninstalled\n"
    lanes = world.call(GetTimeline(run_id=run)).lanes
    assert ("shell", "worktreeSetup (fix)", "completed") in [(lane.kind, lane.title, lane.state) for lane in lanes]


def test_a_set_up_that_fails_is_in_the_progress_and_its_whole_output_is_one_command_away(world):
    world.settings({"worktreeSetup": "seq 50; exit 4"})

    told = world.ctl("run", world.write("flow.js", SCRIPT)).stderr

    assert told.count("$ worktreeSetup (fix)") == 2 and "exit 4" in told
    why = world.output("why", run_in(told))
    assert "It failed at the command `worktreeSetup (fix)`." in why
    advice = why.partition("For its output: ")[2].splitlines()[0]
    assert world.obey(advice).split() == [str(number) for number in range(1, 51)]


def test_a_worktree_with_no_set_up_is_not_shown_as_a_command(world):
    told = world.ctl("run", world.write("flow.js", SCRIPT)).stderr

    assert "worktreeSetup" not in told + world.ctl("logs", run_in(told)).stderr
    assert [node.title for node in world.call(GetTree(run_id=run_in(told))).nodes] == ["echo work"]

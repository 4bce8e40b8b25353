"""`logs`."""

import json

from piewf_protocol.methods import GetArtifact
from tests.support.graphs import configured
from tests.support.landing import fixed, hook, land


def test_commands_are_followed_line_by_line_and_can_be_read_again_afterwards(world, gate):
    script = """
        await parallel('check', {
          lint: () => shell(
            String.raw`printf '\\033[31mred\\033[0m \\a\\nhalf \\303'; ${args}; printf '\\251 line'`, {label: 'lint'}),
          unit: () => shell(`echo oh >&2; ${args}; exit 2`, {label: 'unit'}),
        });
        await shell('seq 3');
        await shell('echo partly; sleep 60', {label: 'slow', timeoutMs: 300})"""
    run = world.launch(script, args=gate.command)
    every, one = world.spawn("logs", run[:8]), world.spawn("logs", run, "lint")
    assert {every.stdout.readline(), every.stdout.readline()} == {
        "check/lint: lint | red \ufffd\n",
        "check/unit: unit | oh\n",
    }
    assert one.stdout.readline() == "red \ufffd\n" and one.stdout.read(5) == "half "
    so_far = world.ctl("logs", run, "unit", "--no-follow")
    assert (so_far.stdout, so_far.stderr) == ("oh\n", "[check/unit: unit: not finished]\n")
    later = world.spawn("logs", run, "seq")
    assert "waiting for the run to start this command" in later.stderr.readline()

    gate.open()
    assert (one.stdout.read(), later.stdout.read()) == ("é line\n", "1\n2\n3\n")
    rest = "check/lint: lint | half é line\nseq 3 | 1\nseq 3 | 2\nseq 3 | 3\nslow | partly\n"
    assert every.stdout.read() == rest
    endings = every.stderr.read()
    assert "[check/unit: unit: exit 2]" in endings and "[slow: SHELL_FAILED" in endings

    assert world.output("logs", run, "seq") == world.output("logs", run, "3") == "1\n2\n3"
    assert world.output("logs", run, "check/unit", "slow") == "check/unit: unit | oh\nslow | partly"
    unknown = world.ctl("logs", run, "deploy")
    assert (
        unknown.returncode == 1 and "no command 'deploy'" in unknown.stderr and "3  completed  seq 3" in unknown.stderr
    )


def test_a_crash_repeats_no_finished_output_and_says_that_a_command_runs_again(world, gate):
    run = world.launch(
        "await shell('echo built', {label: 'a'}); await shell(args, {label: 'b'})",
        args=f"echo testing; {gate.command}; echo done",
    )
    logs = world.spawn("logs", run)
    assert [logs.stdout.readline(), logs.stdout.readline()] == ["a | built\n", "b | testing\n"]

    world.crash()
    gate.reached(2)
    gate.open()

    assert logs.stdout.read() == "b | testing\nb | done\n"
    assert logs.stderr.read() == "[a: exit 0]\n[b: cut off, so it runs again]\n[b: exit 0]\n"


def test_each_character_is_sent_once(world):
    run = world.launch("await shell('for i in 1 2 3 4 5 6; do seq 20000; sleep 0.06; done')")
    heard = []
    world.client.call_with_notifications(lambda: GetArtifact(run_id=run, kind="output", follow=True), heard.append)

    sent = "".join(json.loads(bytes(each.params)).get("text", "") for each in heard)
    assert sent == "".join(f"{number}\n" for number in range(1, 20001)) * 6


def test_a_secret_that_a_graph_gives_a_command_is_not_shown_while_it_runs(world, gate):
    world.env["DEPLOY_KEY"] = "hunter2-hunter2"
    world.write("say.sh", f'echo "key $1"; {gate.command}; echo "again $1"')
    step = f'[[run.prepare.steps]]\nscript = "sh {world.project}/say.sh {{{{ env.DEPLOY_KEY }}}}"'
    run = world.launch(None, **configured(world, "start -> exit", step))
    logs = world.spawn("logs", run, "1")

    assert logs.stdout.readline() == "key $DEPLOY_KEY\n"
    assert "› key $DEPLOY_KEY" in world.output("watch", run, "--once")
    gate.open()
    assert logs.stdout.read() == "again $DEPLOY_KEY\n"


def test_a_landings_output_is_titled_by_the_worktree_that_lands_and_has_none_of_gits_own(world):
    run = fixed(world, sneaky="touch new")
    hook(world, "pre-commit", "echo hooked")
    world.settings({"worktreeSetup": "echo ready"})
    landing = land(world, run, check="echo fine").run_id

    assert world.output("logs", landing).splitlines() == [
        "worktreeSetup (sneaky) | ready",
        "@sneaky: git commit | hooked",
        "@sneaky: echo fine | fine",
    ]

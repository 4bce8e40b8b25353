"""Nothing that a run starts hangs, or lingers after it."""

import json
import shlex

import pytest

from piewf_protocol.methods import Stop
from tests.support.world import alive, bash, refusal, run_in, until

SERVE = "sleep 600 & echo $! >> servers"
CHATTER = "(while echo chat && echo chat >&2; do sleep 0.01; done) & echo $! >> servers"


def shell(command, **options):
    return f"await shell({json.dumps(command)}, {json.dumps(options)});"


def agent(*commands):
    task = "\n".join(map(bash, commands))
    return f"await agent({json.dumps(task)});"


def servers(world):
    """Whether each of them is alive, in the order in which they were started."""
    return [alive(int(pid)) for pid in world.lines("servers")]


@pytest.mark.parametrize("start", [shell, agent])
def test_no_editor_pager_or_password_is_waited_for(world, start):
    names = ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "KUBE_EDITOR", "MANPAGER")
    world.env |= dict.fromkeys(names, "sleep 600 #")
    world.git("config", "core.editor", "sleep 600 #")
    world.git("config", "sequence.editor", "sleep 600 #")
    git = "git -c user.name=A -c user.email=a@localhost"
    said = "echo $VISUAL $KUBE_EDITOR $PAGER $GIT_PAGER $MANPAGER $GIT_TERMINAL_PROMPT > said"
    profile = 'export EDITOR="sleep 600 #"; unset $(git rev-parse --local-env-vars)'

    world.value(start(f"{profile}; {git} commit -q --amend && {git} rebase -q -i --root && {said}"))

    assert world.lines("said") == ["true true cat cat cat 0"]


@pytest.mark.parametrize("name", ["EDITOR", "VISUAL", "GIT_EDITOR"])
def test_git_uses_the_editor_that_a_call_sets(world, name):
    amend = "git -c user.name=A -c user.email=a@localhost commit -q --amend"

    world.value(shell(amend, env={name: "echo Reworded >"}))

    assert world.git("log", "--format=%s") == "Reworded"


@pytest.mark.parametrize("start", [shell, agent])
def test_git_uses_the_editor_that_a_command_sets_for_itself(world, start):
    world.git("config", "core.editor", "sleep 600 #")
    world.write("rebase.sh", 'sed -i -e "s/^pick/reword/" -e "1{/^reword/!s/.*/$WORD/}" "$1"')
    world.write("message.sh", 'echo $WORD > "$1"')
    ways = ["GIT_EDITOR={} git", "git -c core.editor={}"]
    ways += [
        f"GIT_EDITOR='sh message.sh' {each}" for each in ("GIT_SEQUENCE_EDITOR={} git", "git -c sequence.editor={}")
    ]
    identity = "-c user.name=A -c user.email=a@localhost"
    rewordings = [
        f"WORD=Way{n} {way.replace('{}', shlex.quote('sh rebase.sh'))} {identity} rebase -q -i --root"
        for n, way in enumerate(ways)
    ]

    world.value(start("; ".join(f"{each}; git log --format=%s >> subjects" for each in rewordings)))

    assert world.lines("subjects") == [f"Way{n}" for n in range(len(ways))]


def test_a_command_ends_with_its_shell_and_keeps_all_that_it_printed(world):
    result = world.value(f"return {shell(f'{SERVE}; seq 100000; echo done >&2; exit 3')}")

    assert (result["stdout"].split(), result["stderr"]) == ([str(n) for n in range(1, 100001)], "done\n")
    assert result["exitCode"] == 3


def test_output_through_a_process_substitution_is_kept(world):
    assert world.value(f"""return {shell("bash -c 'echo late > >(tee copy)'")}""")["stdout"] == "late\n"


@pytest.mark.parametrize("rest", ["", "sleep 0.1"], ids=["short", "long"])
def test_a_background_process_that_floods_the_output_does_not_fail_the_command(world, rest):
    flood = "(while kill -0 $$ && ! grep -q '^State:.Z' /proc/$$/status; do :; done; exec yes) 2>/dev/null &"
    assert world.value(f"return {shell(flood + rest)}")["exitCode"] == 0


def test_an_agents_command_ends_with_its_shell_though_a_child_keeps_printing(world):
    assert "started" in world.value(f"return {agent(f'{CHATTER}; echo started')}")
    assert servers(world) == [False]


def test_an_agents_command_still_times_out_with_all_that_it_started(world, gate):
    call = {"command": f"{SERVE}; echo almost; sleep 600", "timeout": 0.5}
    run = world.launch(
        "const said = await agent(args);" + shell(gate.command) + "return said", args=f"@tool bash {json.dumps(call)}"
    )
    gate.reached()
    until(lambda: servers(world) == [False])
    gate.open()

    assert "almost" in world.result(run) and "timed out after 0.5 seconds" in world.result(run)


@pytest.mark.cold
@pytest.mark.parametrize("start", [shell, agent])
def test_a_background_process_can_print_much_even_after_the_daemon_has_restarted(world, gate, start):
    later = world.gate("later")
    run = world.launch(
        start(f"({later.command}; seq 300000 && seq 300000 >&2 && touch printed) &") + shell(gate.command)
    )
    gate.reached()
    world.stop_daemon()
    world.output("daemon", "start")

    later.open()

    until((world.project / "printed").exists)
    gate.open()
    world.result(run)


@pytest.mark.parametrize("ending", ["return 1", "throw new Error('no')"])
def test_what_commands_and_agents_left_is_gone_before_the_end_is_told(world, ending):
    detached = "setsid sleep 600 >/dev/null 2>&1 & echo $! >> servers"
    script = world.write("flow.js", shell(SERVE, label="serve") + shell("true") + agent(detached) + ending)

    told = world.ctl("run", script).stderr

    assert servers(world) == [False, False]
    [event] = world.events(run_in(told), "run.leftovers_ended")
    assert [path.partition(":")[0] for path in event["paths"]] == ["shell", "agent"]
    assert "Ended what was left running in the background" in told and "by $ serve, " in told


def test_a_run_that_left_nothing_logs_nothing_of_it(world):
    assert not world.events(world.ended(shell("sleep 0 & wait")), "run.leftovers_ended")


def test_a_server_may_print_as_it_shuts_down(world):
    server = "trap 'sleep 0.2; echo bye && touch closed; exit' TERM; touch up; while :; do sleep 0.05; done"

    world.value(shell(f"({server}) & until [ -e up ]; do sleep 0.02; done"))

    assert (world.project / "closed").exists()


def test_a_server_lives_through_a_pause_and_ends_with_a_stop(world, gate):
    run = world.launch(shell(SERVE) + shell(gate.command) + shell("true"))
    gate.reached()
    world.output("pause", run)
    gate.open()
    world.reaches(run, "paused")
    assert servers(world) == [True]

    world.output("stop", run)

    assert servers(world) == [False]
    assert world.events(run, "run.leftovers_ended")


def test_keep_alive_spares_a_finished_commands_server_until_the_run_is_deleted(world, gate):
    run = world.launch(
        shell(CHATTER, keepAlive=True) + shell(SERVE) + shell(f"{SERVE}; {gate.command}", keepAlive=True)
    )
    gate.reached()

    world.call(Stop(run_id=run))
    assert servers(world) == [True, False, False]

    world.output("delete", run)
    assert servers(world) == [False, False, False]


def test_retention_ends_what_a_run_kept(world):
    world.settings({"retention": {"maxTerminalRuns": 1}})
    world.ended(shell(SERVE, keepAlive=True))
    assert servers(world) == [True]

    world.ended("return 1")

    until(lambda: servers(world) == [False])


@pytest.mark.cold
def test_deleting_a_damaged_run_by_force_ends_what_it_kept(world):
    run = world.ended(shell(SERVE, keepAlive=True))
    log = world.directory(run) / "events.jsonl"
    world.stop_daemon()
    log.write_text("damaged\n" + log.read_text())
    assert world.ctl("delete", run).returncode != 0 and servers(world) == [True]

    world.output("delete", run, "--force")

    assert servers(world) == [False]


@pytest.mark.sandboxed
def test_keep_alive_is_refused_where_it_cannot_hold(world):
    assert "bubblewrap" in refusal(world.launch, shell("true", keepAlive=True), sandbox="bubblewrap").message
    assert (
        "bubblewrap"
        in world.failure("await shell('true', args)", args={"keepAlive": True}, sandbox="bubblewrap").message
    )
    assert refusal(world.launch, shell("true", keepAlive=True, on="far")).code == "NOT_REMOTE"
    assert world.failure("await shell('true', args)", args={"keepAlive": True, "on": "far"}).code == "NOT_REMOTE"


def test_each_retry_that_reuses_a_command_warns_that_its_server_is_gone(world):
    check = "if ((await shell('kill -0 $(tail -n 1 servers) && test -e mended', {timeoutMs: 60000})).exitCode) throw 1;"
    run = world.ended(shell(SERVE, label="serve") + shell("true", keepAlive=True) + check)
    [path] = world.events(run, "run.leftovers_ended")[0]["paths"]

    for _ in range(2):
        run, _ = world.retried(run)
        [warning] = [event["message"] for event in world.events(run, "run.warned") if "background" in event["message"]]
        assert "`serve`" in warning and "keepAlive: true" in warning and warning.endswith(f"--rerun {path}")

    world.write("mended", "")
    run, _ = world.retried(run, rerun=[path])
    assert world.status(run).state == "completed" and not world.events(run, "run.warned")


def test_a_retry_warns_of_a_server_that_a_reused_workflow_had_started(world):
    world.write("serve.js", shell(SERVE, label="serve"))
    run = world.ended("await workflow({ scriptPath: 'serve.js' }); await shell('sleep 600', { timeoutMs: 50 })")

    retry, _ = world.retried(run)

    assert any("`serve` is reused, but its background" in each["message"] for each in world.events(retry, "run.warned"))


def test_a_graphs_last_hook_finishes_its_work_in_the_background(world, gate):
    world.write("flow.dot", "digraph G { start [shape=Mdiamond]; exit [shape=Msquare]; start -> exit }")
    upload = f"({gate.command}; touch {world.project}/uploaded) &"
    hook = f'[[run.hooks]]\nevent = "run_complete"\nblocking = false\nscript = {json.dumps(upload)}\n'
    world.output("run", world.write("flow.toml", f'_version = 1\n[workflow]\ngraph = "flow.dot"\n{hook}'))

    gate.open()

    until((world.project / "uploaded").exists)


@pytest.mark.cold
def test_commands_and_git_work_on_a_python_that_lacks_newer_system_calls(world):
    """conda's Python is built against an old C library, and has none of these."""
    lacking = ["pidfd_open", "P_PIDFD", "memfd_create", "copy_file_range"]
    removal = f"import os\nfor name in {lacking}: vars(os).pop(name, None)\n"
    site = world.write(world.root / "site" / "sitecustomize.py", removal).parent
    world.output("daemon", "start", env={**world.env, "PYTHONPATH": str(site)})

    codes = world.value("""
        await withWorktree("w", () => shell("echo new > file"));
        const commands = Array.from({ length: 50 }, (_, n) => shell(`sleep 0.05; exit ${n}`));
        return (await Promise.all(commands)).map(({ exitCode }) => exitCode);
    """)

    assert codes == list(range(50))

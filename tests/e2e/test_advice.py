"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

import json
import shutil

from tests.support.graphs import command as command_node
from tests.support.graphs import dot, node, reporting
from tests.support.world import refusal, run_in

TWO_WORKTREES = """await Promise.all([
    withWorktree("logo", () => shell("printf 'a\\\\0b' > logo.bin; echo top > ../top.txt")),
    withWorktree("-the docs", () => shell("echo theirs >> ../README.md")),
])"""


def commands(text, purpose):
    return [line[line.index(": ", line.index(purpose)) + 2 :] for line in text.splitlines() if purpose in line]


def test_a_clean_trees_branch_is_merged_and_one_on_a_snapshot_is_taken_as_a_patch(world):
    run = world.ended("await withWorktree('w', () => shell('echo new > made'))")
    told = world.ctl("wait", run).stderr
    assert "snapshot" not in told and "+new" in world.obey(*commands(told, "For its changes"))
    world.obey(*commands(told, "To take"))
    assert world.git("log", "-1", "--format=%s") == "shell: echo new > made"

    world.write("README.md", "Mine.\n")
    folder = world.write("sub folder/fix.js", TWO_WORKTREES).parent
    done = world.ctl("run", "fix.js", cwd=folder)
    for told in (done.stderr, world.output("status", run_in(done.stderr)), world.output("why", run_in(done.stderr))):
        assert "starts with a snapshot of your uncommitted files" in told and "git merge" not in told
        assert len(commands(told, "To take")) == 2
    for command in commands(done.stderr, "To take"):
        world.obey(command, cwd=folder)
    assert (world.lines("README.md"), world.lines("top.txt")) == (["Mine.", "theirs"], ["top"])
    assert (folder / "logo.bin").read_bytes() == b"a\0b" and world.git("rev-list", "--count", "HEAD") == "2"


def test_a_run_whose_branch_a_later_retry_rolled_back_still_gives_its_own_work(world):
    script = "await withWorktree('w', () => shell('touch first'))"
    run = world.ended(script)
    later, _ = world.retried(run, script=script.replace("first", "second"))
    assert "git merge piewf/" in world.output("why", later)

    told = [world.ctl("wait", run).stderr, world.output("status", run), world.output("why", run)]
    [merge] = {command for each in told for command in commands(each, f"passed to the retry {later[:8]}")}
    world.obey(merge)
    assert world.git("ls-files").split() == ["README.md", "first"]


def test_a_retry_says_that_the_file_has_changed_and_how_to_use_it(world):
    world.write("f.js", "await shell('true'); return missing.value")
    run = run_in(world.ctl("run", "f.js").stderr)[:8]
    assert "has changed" not in world.output("retry", run, "--plan")

    file = world.write("f.js", "await shell('true'); return 'mended'")
    for told in (world.output("retry", run, "--plan"), world.ctl("retry", run).stderr):
        assert "f.js has changed since the run" in told
        assert commands(told, "as it is now") == [f"--script {file}"]
    for typed in (f"fork {run} --at true", f"retry {run}"):
        [addition] = commands(world.ctl(*typed.split()).stderr, "as it is now")
        assert world.obey(f"piewfctl {typed} {addition}") == '"mended"'


def test_a_plain_retry_is_advised_only_where_it_can_help(world):
    own_faults = [
        "return missing.value",
        "for (;;);",
        "const f = () => f(); f()",
        "const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)",
        "return 'x'.repeat(11 * 2 ** 20)",
        "await checkpoint({name: 'go', prompt: 'x'.repeat(2000), context: null})",
    ]
    for run in [world.launch(script) for script in own_faults]:
        result = world.wait(run)
        assert [each.command for each in result.advice] == [f"piewfctl retry {run[:8]} --script FILE"], result.error
        assert result.diagnostics.retry.needs_edit

    slow = "shell('sleep 60', {timeoutMs: 1})"
    for script in (f"await {slow}", f"await {slow}.catch(() => {{ throw new Error('mine') }})"):
        run = world.ended(script)
        assert world.wait(run).advice[0].command == f"piewfctl retry {run[:8]}"


def test_a_script_that_trips_over_an_answer_is_led_to_asking_again(world):
    run = world.ended("return JSON.parse(await agent('@result {\"result\": \"prose\"}', {label: 'count'}))")
    mend, ask_again = world.wait(run).advice
    assert "--script" in mend.command and "--rerun" in ask_again.purpose
    assert "count" in world.obey(ask_again.command)


def test_a_failed_gate_leads_to_its_output_its_files_and_the_script(world):
    script = """return withWorktree('w', async () => {
        await shell('touch work');
        if ((await shell('cat fixed')).exitCode) throw new Error('red');
        return 'green' })"""
    file = world.write("gate.js", script)
    done = world.ctl("run", file)
    assert "No such file" in world.obey(*commands(done.stderr, "For its output"))
    assert commands(done.stderr, "mended script") == [f"piewfctl retry {run_in(done.stderr)[:8]} --script {file}"]

    world.obey(commands(done.stderr, "by hand")[0] + " && touch fixed")
    assert world.obey(*commands(done.stderr, "To ask again")) == '"green"'

    littering = world.ended(script.replace("cat fixed", "touch litter; cat fixed"))
    assert "rolls back a fix by hand" in world.output("why", littering)


def test_a_graph_is_led_back_to_the_goal_gate_that_failed_whatever_ran_after_it(world):
    after = command_node("lint", "exit 3") + "start -> test -> lint -> exit"
    done = world.ctl("run", world.write("flow.dot", dot(command_node("test", "cat fixed", goal_gate=True) + after)))
    assert "No such file" in world.obey(*commands(done.stderr, "For its output"))
    world.obey(commands(done.stderr, "by hand")[0] + " && touch fixed")
    assert json.loads(world.obey(*commands(done.stderr, "To ask again")))["status"] == "succeeded"

    run = world.ended(dot(node("test", prompt=reporting(outcome="failed"), goal_gate=True) + after))
    [verdict] = world.wait(run).error.next_step.params["rerun"]
    assert verdict == world.status(run).agents[0].path


def test_the_command_that_answers_a_checkpoint_can_be_pasted_whatever_its_name(world):
    script = "return checkpoint({name: args, prompt: 'Go?', context: null})"
    for name in ("-rf", "it's\n\x1b[2J\\"):
        world.reaches(run := world.launch(script, args=name), "awaiting_input")
        waiting = world.spawn("wait", run)
        line = next(line for line in waiting.stderr if "piewfctl respond" in line)
        command = line[line.index("piewfctl respond") : line.rindex(")")]
        assert command in world.output("status", run) and command in world.output("why", run)
        world.obey(command, shell="bash")
        assert world.result(run) == "approved"

    refused = world.failure(script, args="a\0b")
    assert refused.code == "INVALID_METADATA" and "NUL" in refused.message


def test_whoever_comes_late_to_a_run_gets_its_warnings(world):
    run = world.ended("await withWorktree('w', () => shell('git init -q inner; touch inner/file'))")
    [warning] = world.wait(run).warnings
    assert "inner" in warning and warning in world.output("why", run)
    assert world.ctl("wait", run).stderr.count(warning) == 1


def test_a_project_folder_that_vanishes_is_named_as_the_cause(world, gate):
    scripts = ["await shell(args); await shell('true')", "await withWorktree('w', () => shell(args))"]
    runs = [world.launch(f"{script}; return 'done'", args=gate.command) for script in scripts]
    gate.reached(len(runs))
    shutil.move(world.project, world.root / "elsewhere")
    gate.open()
    for run in runs:
        message = world.wait(run).error.message
        assert message.startswith(f"The project folder is gone ({world.project}") and "Put it back" in message
        assert not any("Mend that" in warning for warning in world.status(run).warnings)

    shutil.move(world.root / "elsewhere", world.project)
    assert [world.obey(world.wait(run).advice[0].command) for run in runs] == ['"done"'] * 2


def test_arguments_that_are_too_deep_are_refused_at_the_launch(world):
    deepest = json.loads('{"a": [' * 100 + "1" + "]}" * 100)
    assert world.value("return args", args=deepest) == deepest
    refused = refusal(world.launch, "return 1", args=[0, deepest])
    assert refused.code == "RPC_LIMIT_EXCEEDED" and refused.message.startswith("The arguments are nested")


def test_a_slip_is_answered_with_what_was_probably_meant(world):
    run = world.ended("""await parallel('review', {api: () => shell('test -e ready')});
        await shell('test -e ready || sleep 60', {timeoutMs: 1000});
        return checkpoint({name: 'ship', prompt: 'Ship?', context: null})""")
    world.write("bad.js", "\nreturn (;")
    assert world.ctl("retry", run, "--script", "bad.js", "--plan").stderr.startswith("INVALID_SYNTAX: bad.js: ")
    for typed, meant in (("test -e redy", "test -e ready"), ("reveiw", "review")):
        said = refusal(world.retry, run, rerun=[typed]).message
        assert said.endswith(f"Did you mean {meant}? For their paths: piewfctl retry {run[:8]} --plan")

    world.write("ready", "")
    world.reaches(retry := world.retry(run), "awaiting_input")
    said = world.ctl("respond", run, "--name", "ship", "--approve").stderr
    assert f"Its retry, {retry[:8]}," in said and f"piewfctl respond {retry[:8]} --name ship --approve" in said

    assert "through `tail`. (line 1)\nIts first lines" in str(world.failure("await shell('yes')"))

"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

import json
import re
import shutil
from itertools import starmap

from piewf_protocol.methods import GetTree
from tests.support.graphs import command as command_node
from tests.support.graphs import dot, node, reporting
from tests.support.queries import commands
from tests.support.worktrees import with_identity
from tests.support.world import refusal, run_in


def test_a_script_that_trips_over_an_answer_is_led_to_asking_again(engine):
    run = engine.ended("return JSON.parse(await agent('@result {\"result\": \"prose\"}', {label: 'count'}))")
    mend, ask_again = engine.wait(run).advice
    assert "--script" in mend.command and "--rerun" in ask_again.purpose
    assert "count" in engine.obey(ask_again.command)


def test_a_graph_is_led_back_to_the_goal_gate_that_failed_whatever_ran_after_it(engine):
    after = command_node("lint", "exit 3") + "start -> test -> lint -> exit"
    done = engine.ctl("run", engine.write("flow.dot", dot(command_node("test", "cat fixed", goal_gate=True) + after)))
    assert "No such file" in engine.obey(*commands(done.stderr, "For its output"))
    engine.obey(commands(done.stderr, "by hand")[0] + " && touch fixed")
    assert json.loads(engine.obey(*commands(done.stderr, "To ask again")))["status"] == "succeeded"

    run = engine.ended(dot(node("test", prompt=reporting(outcome="failed"), goal_gate=True) + after))
    [verdict] = engine.wait(run).error.next_step.params["rerun"]
    assert verdict == engine.status(run).agents[0].path


def test_the_command_that_answers_a_checkpoint_can_be_pasted_whatever_its_name(engine):
    script = "return checkpoint({name: args, prompt: 'Go?', context: null})"
    for name in ("-rf", "it's\n\x1b[2J\\"):
        engine.reaches(run := engine.launch(script, args=name), "awaiting_input")
        waiting = engine.spawn("wait", run)
        line = next(line for line in waiting.stderr if "piewfctl respond" in line)
        command = line[line.index("piewfctl respond") : line.rindex(")")]
        assert command in engine.output("status", run) and command in engine.output("why", run)
        engine.obey(command, shell="bash")
        assert engine.result(run) == "approved"

    refused = engine.failure(script, args="a\0b")
    assert refused.code == "INVALID_METADATA" and "NUL" in refused.message


def test_whoever_comes_late_to_a_run_gets_its_warnings(engine):
    run = engine.ended("await withWorktree('w', () => shell('git init -q inner; touch inner/file'))")
    [warning] = engine.wait(run).warnings
    assert "inner" in warning and warning in engine.output("why", run)
    assert engine.ctl("wait", run).stderr.count(warning) == 1


def test_a_project_folder_that_vanishes_is_named_as_the_cause(engine, gate):
    scripts = ["await shell(args); await shell('true')", "await withWorktree('w', () => shell(args))"]
    runs = [engine.launch(f"{script}; return 'done'", args=gate.command) for script in scripts]
    gate.reached(len(runs))
    shutil.move(engine.project, engine.root / "elsewhere")
    gate.open()
    for run in runs:
        message = engine.wait(run).error.message
        assert message.startswith(f"The project folder is gone ({engine.project}") and "Put it back" in message
        assert not any("Fix the cause" in warning for warning in engine.status(run).warnings)

    shutil.move(engine.root / "elsewhere", engine.project)
    assert [engine.obey(engine.wait(run).advice[0].command) for run in runs] == ['"done"'] * 2


def test_arguments_that_are_too_deep_are_refused_at_the_launch(engine):
    deepest = json.loads('{"a": [' * 100 + "1" + "]}" * 100)
    assert engine.value("return args", args=deepest) == deepest
    refused = refusal(engine.launch, "return 1", args=[0, deepest])
    assert refused.code == "RPC_LIMIT_EXCEEDED" and refused.message.startswith("The arguments are nested")


def test_a_slip_is_answered_with_what_was_probably_meant(engine):
    run = engine.ended("""await parallel('review', {api: () => shell('test -e ready')});
        await shell('test -e ready || sleep 60', {timeoutMs: 1000});
        return checkpoint({name: 'ship', prompt: 'Ship?', context: null})""")
    engine.write("bad.js", "\nreturn (;")
    assert engine.ctl("retry", run, "--script", "bad.js", "--plan").stderr.startswith("INVALID_SYNTAX: bad.js: ")
    for typed, meant in (("test -e redy", "test -e ready"), ("reveiw", "review")):
        said = refusal(engine.retry, run, rerun=[typed]).message
        assert said.endswith(f"Did you mean {meant}? For their paths: piewfctl retry {run[:8]} --plan")

    engine.write("ready", "")
    engine.reaches(retry := engine.retry(run), "awaiting_input")
    said = engine.ctl("respond", run, "--name", "ship", "--approve").stderr
    assert f"Its retry, {retry[:8]}," in said and f"piewfctl respond {retry[:8]} --name ship --approve" in said

    assert "through `tail`. (line 1)\nIts first lines" in str(engine.failure("await shell('yes')"))


def test_a_run_that_a_later_retry_has_overtaken_points_to_it(engine):
    script = "await withWorktree('w', () => shell('touch first'))"
    for ending in ("", "; throw Error('no')"):
        run = engine.ended(script + ending)
        later, _ = engine.retried(run, script=script.replace("first", "second"))

        told = [engine.ctl("wait", run).stderr, engine.output("status", run), engine.output("why", run)]
        [command] = {command for each in told for command in commands(each, f"passed to the retry {later[:8]}")}
        assert "piewfctl land" not in "".join(told) and f"piewfctl land {later[:8]}" in engine.obey(command)


def test_the_end_of_a_run_says_how_each_worktrees_last_command_ended(engine):
    write = """agent('@tool write {"path": "more", "content": "x"}')"""
    run = engine.ended(f"""
        await withWorktree("good", async () => {{ await shell("touch a; false"); await shell("test -e a") }});
        await withWorktree("bad", () => shell("touch a; exit 3", {{ label: "tests" }}));
        await withWorktree("slow", () => shell("touch a; sleep 60", {{ timeoutMs: 500 }}).catch(() => 0));
        await withWorktree("stale", async () => {{ await shell("true"); await {write} }});
        await withWorktree("untested", () => {write});
        await withWorktree("idle", () => shell(":"));""")
    endings = {
        "good": "its last command, `test -e a`, passed",
        "bad": "its last command, `tests`, failed with exit code 3",
        "slow": "its last command, `touch a; sleep 60`, did not finish",
        "stale": "its last command, `true`, passed, but files have changed since",
        "untested": "no command has run",
    }
    lines = [f"@{name}: changes on piewf/{run[:8]}/{name}; {ending}" for name, ending in endings.items()]

    assert "@idle" not in engine.output("why", run) and "@idle: no changes" in engine.output("status", run)
    retry, _ = engine.retried(run, rerun=[":"])

    for each in (run, retry):
        for told in (engine.ctl("wait", each).stderr, engine.output("status", each), engine.output("why", each)):
            assert re.findall("@.*: changes.*", told) == lines
    assert commands(told, "To land") == [f"piewfctl land {retry[:8]} --check COMMAND"]


def test_the_advice_to_land_has_a_check_only_if_the_run_has_shown_one(engine):
    def advised(*calls):
        work = "withWorktree('w{}', async () => {{ await shell('touch a'); await shell({}) }})"
        run = engine.ended(f"await Promise.all([{', '.join(starmap(work.format, enumerate(calls)))}])")
        [command] = commands(engine.output("why", run), "To land")
        return command.removeprefix(f"piewfctl land {run[:8]}")

    assert advised("'test -e a'", "'test -e a', {label: 'tests'}") == " --check 'test -e a'"
    assert advised("'test -e b'") == " --check 'test -e b'"
    assert advised("'test -e a'", "'test -e b'") == " --check COMMAND"
    for other in ("'pwd'", "'test -e $F', {env: {F: 'a'}}", "'touch test'", "'test -e a && git status'"):
        assert advised(other) == ""

    graph = dot(command_node("fix", "touch a") + command_node("check", "test -e a") + "start -> fix -> check -> exit")
    told = engine.output("why", engine.ended(graph))
    assert ", passed\n" in told and commands(told, "To land")[0].endswith(" --check 'test -e a'")


def test_of_many_worktrees_those_that_failed_are_named(engine):
    work = "withWorktree(`w${n}`, () => shell(`touch a; test ${n} != 11`))"
    told = engine.ctl("wait", engine.ended(f"await Promise.all(args.map((n) => {work}))", args=[*range(12)])).stderr

    assert re.findall(r"^@(\w+)", told, re.MULTILINE) == ["w11", *(f"w{each}" for each in range(9))]
    assert "\nand 2 more; " in told


def test_a_retry_says_that_the_file_has_changed_and_how_to_use_it(engine):
    engine.write("f.js", "await shell('true'); return missing.value")
    run = run_in(engine.ctl("run", "f.js").stderr)[:8]
    assert "has changed" not in engine.output("retry", run, "--plan")

    file = engine.write("f.js", "await shell('true'); return 'mended'")
    for told in (engine.output("retry", run, "--plan"), engine.ctl("retry", run).stderr):
        assert "f.js has changed since the run" in told
        assert commands(told, "as it is now") == [f"--script {file}"]
    for typed in (f"fork {run} --at true", f"retry {run}"):
        [addition] = commands(engine.ctl(*typed.split()).stderr, "as it is now")
        assert engine.obey(f"piewfctl {typed} {addition}") == '"mended"'


def test_a_failed_gate_leads_to_its_output_its_files_and_the_script(engine):
    script = """return withWorktree('w', async () => {
        await shell('touch work');
        if ((await shell('cat fixed')).exitCode) throw new Error('red');
        return 'green' })"""
    file = engine.write("gate.js", script)
    done = engine.ctl("run", file)
    assert "No such file" in engine.obey(*commands(done.stderr, "For its output"))
    assert commands(done.stderr, "edited script") == [f"piewfctl retry {run_in(done.stderr)[:8]} --script {file}"]

    engine.obey(commands(done.stderr, "by hand")[0] + " && touch fixed")
    assert engine.obey(*commands(done.stderr, "To ask again")) == '"green"'

    littering = engine.ended(script.replace("cat fixed", "touch litter; cat fixed"))
    assert "rolls back a fix by hand" in engine.output("why", littering)


def test_a_bad_option_needs_an_edit_however_the_script_rewords_its_error(engine):
    reword = "(error) => { error.message = 'In the review: ' + error.message; throw error }"
    for call in ("shell('true', args)", "agent('Review.', args)"):
        result = engine.wait(engine.ended(f"await {call}.catch({reword})", args={"timeoutMs": 0}))
        assert result.error.message.startswith("In the review: ") and result.diagnostics.retry.needs_edit


def test_a_message_comes_with_its_text_before_the_command_even_in_a_shortened_report(engine):
    run = engine.ended("await shell('false'); throw Error('x'.repeat(600))")
    result = engine.wait(run)
    assert result.error.before_command + result.error.next_step.command == result.error.message
    assert result.diagnostics.error.before_command == "x" * 500 + "… "

    engine.reaches(
        asking := engine.launch("return checkpoint({name: 'go', prompt: 'Go?', context: 1})"), "awaiting_input"
    )
    for each in (run, asking):
        [reason] = engine.call(GetTree(run_id=each, why=True)).why
        assert reason.before_command + reason.command == reason.message


def test_only_a_person_is_advised_to_retry_a_stopped_run(engine):
    run = engine.launch("return checkpoint({name: 'go', prompt: 'Go?', context: 1})")
    engine.reaches(run, "awaiting_input")
    engine.output("stop", run)
    assert engine.wait(run).error.next_step is None, "Pi would turn it into a tool call, which the daemon refuses."
    assert engine.ctl("wait", run).stderr.count(f"piewfctl retry {run[:8]}") == 1


def test_a_failed_landing_has_only_its_own_advice(engine):
    with_identity(engine)
    run = engine.ended("for (const name of args) await withWorktree(name, () => shell(`touch ${name}`))", args=[*"ab"])
    told = engine.ctl("land", run, "--check", "test ! -e b").stderr

    for each in (told, engine.output("why", run_in(told))):
        assert "@a: landed on main as " in each and f"@b: changes on piewf/{run[:8]}/b, not landed" in each
        assert "piewfctl retry" not in each and "(line " not in each
    assert "retry" not in engine.output("why", run)

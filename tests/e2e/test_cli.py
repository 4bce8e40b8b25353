"""piewfctl, as a person or a shell script uses it."""

import json
import re
import signal

import pytest

from tests.support.world import Terminal, alive, run_in


def test_run_prints_the_value_on_stdout_and_plain_progress_on_stderr(world):
    script = world.write("greet.js", "phase('Greet'); log('hello'); return [await agent(args.who, {label: 'Greeter'})]")
    done = world.ctl("run", script, "--input", '{"who": "wörld"}')

    assert (done.returncode, done.stdout) == (0, '["echo:wörld"]\n')
    assert [line.split(" (")[0] for line in done.stderr.splitlines()[1:5]] == [
        "phase   Greet",
        "note    hello",
        "start   Greeter",
        "done    Greeter",
    ]
    assert world.status(run_in(done.stderr)).workflow_name == "greet"


def test_a_failed_run_exits_1_with_its_code_and_line(world):
    done = world.ctl("run", "--script", world.write("bad.js", "log('x\\nFAKE_CODE: y');\nthrow new Error('no good')"))

    assert (done.returncode, done.stdout) == (1, "")
    assert re.findall(r"^[A-Z_]+: .*", done.stderr, re.MULTILINE) == ["SCRIPT_ERROR: no good (line 2)"]


@pytest.mark.parametrize("arguments", [[], ["run"], ["run", "a.js", "--script", "b.js"], ["status"], ["daemon"]])
def test_bad_usage_exits_2(world, arguments):
    assert world.ctl(*arguments).returncode == 2


def test_a_slip_of_the_keys_is_answered_with_the_command_or_its_flags(world):
    misspelled, unknown_flag = world.ctl("stauts"), world.ctl("retry", "abc", "--plans")
    assert misspelled.returncode == unknown_flag.returncode == 2
    assert misspelled.stderr.endswith("'stauts' is not a command. Did you mean status?\n")
    assert "[--plan]" in unknown_flag.stderr and unknown_flag.stderr.endswith("unrecognized arguments: --plans\n")


def test_the_bare_command_shows_the_help(world):
    assert world.ctl().stderr == world.output("help") + "\n" == world.ctl("--help").stdout
    assert world.output("help", "retry") == world.output("retry", "--help")


def test_the_help_lists_each_command_once_under_a_heading(world):
    sections = re.findall(r"^((?:to|in|for) .*):\n((?:  .*\n)+)", shown := world.output("--help"), re.MULTILINE)
    listed = {row.split()[0]: heading for heading, rows in sections for row in rows.splitlines()}

    assert listed.keys() == set(re.findall(r"[a-z-]+", world.ctl("nothing").stderr.partition("choose from")[2]))
    assert (listed["retry"], listed["stop"]) == ("to start a run", "to act on a run")
    assert shown.count("follow a run and print its value") == 1


def test_bad_input_is_named_and_creates_no_run(world):
    script = world.write("ok.js", "return args")
    for arguments, start, cause in [
        (["missing.js"], "INVALID_SYNTAX", "missing.js: No such file"),
        (["."], "INVALID_SYNTAX", "not a regular file"),
        ([world.write("latin.js", b"return '\xe9'")], "INVALID_SYNTAX", "Save it as UTF-8"),
        ([world.write("broken.js", "\n\nlet = ;")], "INVALID_SYNTAX", "(line 3)"),
        ([script, "--input", "{who: 1}"], "INVALID_METADATA", "--input is not JSON"),
        ([script, "--input", "1e999"], "INVALID_METADATA", "no 1e999"),
        ([script, "--input", "NaN"], "INVALID_METADATA", "no NaN"),
        ([script, "--input", "@missing.json"], "INVALID_REQUEST", "missing.json: No such file"),
        ([script, "--concurrency", "17"], "INVALID_METADATA", "1 to 16"),
    ]:
        done = world.ctl("run", *arguments)
        assert done.returncode == 1 and done.stderr.startswith(f"{start}: ") and cause in done.stderr, done.stderr

    assert world.output("list", "--all", "--json") == "[]"


def test_files_as_windows_saves_them_give_the_clean_result(world):
    script = world.write("mes étapes/flow one.js", "\ufeff// first\r\nreturn args.n +\r\n  `a\r\nb`;\r\n")
    arguments = world.write("input.json", '{"n": "é"}\r\n'.encode("utf-16"))
    world.settings('\ufeff{\r\n"concurrency": 2\r\n}\r\n')

    assert json.loads(world.output("run", script, "--input", f"@{arguments}")) == "éa\nb"


def test_a_script_can_come_from_a_pipe(world):
    with world.write("flow.js", "return 3").open() as source:
        assert world.output("run", "-", stdin=source) == "3"


def test_a_background_run_is_found_by_prefix_and_waited_for(world, gate):
    run = world.output("run", world.write("slow.js", f"await shell(`{gate.command}`); return 'done'"), "--background")
    gate.reached()
    status = json.loads(world.output("status", run[:6], "--json"))
    assert (status["runId"], status["state"], status["usage"]["tokens"]) == (run, "running", 0)
    follower = world.spawn("events", run, "--follow")
    gate.open()

    assert world.output("wait", run[:6]) == '"done"'
    assert world.finish(follower).stdout.strip() == world.output("events", run)
    assert re.search(r"^State +completed$", world.output("status", run), re.MULTILINE)


def test_list_shows_this_folders_runs_newest_first(world):
    elsewhere = world.write("../project-two/x", "").parent
    runs = [
        world.launch("return 1", context=world.context(cwd=cwd)) for cwd in (world.project, elsewhere, world.project)
    ]

    assert [run["runId"] for run in json.loads(world.output("list", "--json"))] == [runs[2], runs[0]]
    assert [run["runId"] for run in json.loads(world.output("list", "--all", "--json"))] == runs[::-1]
    assert [row.split()[0] for row in world.output("list").splitlines()] == ["RUN", runs[2][:8], runs[0][:8]]


def test_ctrl_c_stops_a_foreground_run(world, gate):
    client = world.spawn("run", world.write("slow.js", f"await shell(`{gate.command}`)"))
    command = gate.reached()
    client.send_signal(signal.SIGINT)
    done = world.finish(client)

    assert done.returncode == 1 and "\nCANCELLED: " in done.stderr
    assert world.status(run_in(done.stderr)).state == "stopped"
    assert not alive(command)


def test_closing_the_terminal_or_interrupting_wait_leaves_the_run_going(world, gate):
    client = world.spawn("run", world.write("slow.js", f"await shell(`{gate.command}`); return 1"))
    run = run_in(client.stderr.readline())
    client.send_signal(signal.SIGHUP)
    waiter = world.spawn("wait", run)
    waiter.stderr.readline()
    waiter.send_signal(signal.SIGINT)
    assert world.finish(waiter).returncode == 130
    gate.open()

    assert world.result(run) == 1


def test_stop_says_what_it_found(world, gate):
    run = world.launch(f"await shell(`{gate.command}`)")

    assert world.output("stop", run) == f"Stopped {run}."
    assert world.output("stop", run) == f"{run} had already stopped."
    assert world.ctl("stop", "nothing").stderr.startswith("RUN_NOT_FOUND: ")


def test_check_reports_every_mistake_with_its_line_and_runs_nothing(world):
    script = world.write(
        "flow.js",
        """await shell("touch ran", { timeoutMs: 0 });
        await agent("a", { model: "scripted/ekho:low" });
        await agent("b", { tools: ["reed"] });
        await agent("c", { outputSchema: { type: "thing" } });
        await agent("d", { timeout: 5 });""",
    )
    done = world.ctl("check", script, "--json")
    report = json.loads(done.stdout)

    assert (done.returncode, report["valid"]) == (1, False)
    assert [(found["line"], found["severity"], found["rule"]) for found in report["diagnostics"]] == [
        (1, "error", "INVALID_METADATA"),
        (2, "error", "UNKNOWN_MODEL"),
        (3, "error", "UNKNOWN_TOOL"),
        (4, "error", "INVALID_SCHEMA"),
        (5, "warning", "WARNING"),
    ]
    assert "flow.js:2: error: The model 'scripted/ekho' is not available. Did you mean 'scripted/echo'?" in (
        world.ctl("check", script).stdout
    )
    assert not world.model.requests and not (world.project / "ran").exists()


def test_a_terminal_shows_running_work_and_none_of_a_scripts_escape_codes(world, gate):
    script = f"log('\\x1b]0;title\\x07[red]'); await shell(`{gate.command}`, {{label: 'the \\x1b[5m gate'}})"
    terminal = Terminal(world, "run", world.write("flow.js", script))
    terminal.expect("1 running, 0 queued")
    gate.open()
    terminal.expect("✓")

    assert world.finish(terminal.process).stdout == "null\n"
    assert "[red]" in terminal.shown and "\x1b]0;" not in terminal.shown and "\x1b[5m" not in terminal.shown


def test_the_exit_status_is_the_runs_though_nobody_reads_the_progress(world):
    client = world.spawn("run", world.write("bad.js", "log('x'); throw new Error('no good')"))
    client.stderr.close()

    assert client.wait() == 1

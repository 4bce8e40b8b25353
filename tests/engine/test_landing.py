"""`piewfctl land` and `land()`: checked work reaches the branch, and nothing of the user's is harmed."""

import json
import subprocess

import pytest

from piewf_protocol.methods import Stop
from tests.support.landing import fixed, fixes, hook, land, our_refs, start_landing, subjects
from tests.support.worktrees import branch_of, files_on, root_of, with_identity
from tests.support.world import bash, refusal, run_in, until

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def world(engine):
    with_identity(engine)
    return engine


def by_hand(world, run, command):
    world.obey(f"cd {root_of(world, run)} && {command}")


def stacked(below, above):
    return f"""const base = await withWorktree('a', async ({{ branch }}) => (await shell({json.dumps(below)}), branch));
        await withWorktree('b', () => shell({json.dumps(above)}), {{ base }});"""


def trailers(world, run, index):
    return f"Workflow-Run: {run}\nWorkflow-Commit: {world.status(run).worktrees[index].landed.tip}"


def with_text(world):
    world.write("text", LINES)
    world.commit("Add text")


def test_a_queue_lands_what_is_green_on_a_branch_that_has_moved_and_reports_the_rest(world):
    with_text(world)
    world.write("notes", "mine\n")
    check = "! [ -e broken ] && ! { [ -e left ] && [ -e right ]; }"
    edits = {"bad": "touch broken", "left": "touch left; sed -i 1s/line/left/ text", "right": "touch right"}
    run = fixed(world, **edits, clash="sed -i 1s/line/clash/ text", last="sed -i 20s/line/last/ text", idle="true")
    world.write("moved", "")
    world.git("add", "moved")
    world.git("commit", "-m", "Move on")
    world.write("README.md", "Unfinished.\n")

    done = world.ctl("land", run, "--check", check)

    assert done.returncode == 1
    assert subjects(world) == ["Add text", "Move on", "test: left", "test: last"]
    assert files_on(world, "main") == ["README.md", "left", "moved", "text"]
    assert world.git("status", "--porcelain") == "M README.md\n?? notes"
    assert world.lines("README.md") == ["Unfinished."]
    assert "@bad has not landed. On top of main, the check exited with 1." in done.stderr
    assert "@right has not landed. On top of main, the check exited with 1." in done.stderr
    assert "@clash has not landed. It conflicts with main in text." in done.stderr
    assert our_refs(world) == [f"refs/heads/{branch_of(run, name)}" for name in ("bad", "clash", "right")]
    assert [each.name for each in world.status(run).worktrees if each.landed] == ["left", "last"]

    world.output("drop", run)
    assert our_refs(world) == []
    assert "+clash 1" in world.output("diff", run, "@clash")


def test_one_commit_lands_in_the_users_name_without_what_later_steps_removed(world):
    run = fixed(world, w=["echo sk-made-up > key.pem; echo 1 > fix", "rm key.pem"])

    assert land(world, run).value == [
        {"name": "w", "landed": True, "onto": "main", "commit": world.git("rev-parse", "main")}
    ]

    assert world.git("log", "-1", "--format=%an %cn %(trailers)") == f"Test Test {trailers(world, run, 0)}"
    assert "sk-made-up" not in world.git("log", "--patch", "main")
    assert len(subjects(world)) == 1


def test_the_message_is_the_task_or_what_the_agent_committed_with_or_the_one_given(world):
    task = f"You are careful. Round the median down. Then stop.\n{bash('echo 1 > a')}"
    committing = bash("echo 1 > b; git add b; git commit -qm 'Add b' -m 'It was missing.'")
    agents = [
        f"await withWorktree('{name}', () => agent({json.dumps(it)}));" for name, it in [("a", task), ("b", committing)]
    ]
    run = world.ended("".join(agents) + fixes(c="touch c"))

    land(world, run, "a", "b")
    land(world, run, "c", message="-n '$(touch pwned)'\n\n# Why")

    assert subjects(world) == ["Round the median down", "Add b", "-n '$(touch pwned)'"]
    assert world.git("log", "-1", "--format=%b", "main~") == f"It was missing.\n\n{trailers(world, run, 1)}"
    assert world.git("log", "-1", "--format=%b") == f"# Why\n\n{trailers(world, run, 2)}"


def test_keep_commits_lands_each_step_and_never_the_snapshot(world):
    world.write("draft", "mine\n")
    run = fixed(world, w=["touch one", "touch two"])

    assert land(world, run, keep_commits=True).state == "completed"

    assert subjects(world) == ["shell: touch one", "shell: touch two"]
    assert world.git("log", "-2", "--format=%an") == "Test\nTest"
    assert files_on(world, "main") == ["README.md", "one", "two"]


@pytest.mark.parametrize(
    "command",
    ["git rebase -q main", "git merge -q main", "git commit -q --amend -m all", "git reset -q --soft HEAD~2"],
)
def test_the_snapshot_stays_out_whatever_a_command_did_to_the_history(world, command):
    world.write("draft", "mine\n")
    move = f"cd {world.project} && touch moved && git add moved && git commit -qm 'Move on'"
    run = world.ended(
        f"""await withWorktree('w', async () => {{
            await shell('touch fix'); await shell({json.dumps(move)});
            await checkpoint({{ name: 'refs', prompt: 'Go?', context: null }});
            if ((await shell({json.dumps(command)})).exitCode) throw new Error();
        }});""",
        auto_approve=True,
    )

    assert land(world, run).state == "completed"

    assert world.git("show", "--format=", "--name-only", "main") == "fix"
    assert world.git("status", "--porcelain") == "?? draft"


def test_hooks_shape_the_commit_and_the_check_sees_exactly_what_lands(world):
    hook(world, "pre-commit", "echo formatted > fix; git add fix; touch litter")
    hook(world, "commit-msg", 'echo "Change-Id: 1" >> "$1"')
    run = fixed(world, w="echo raw > fix")

    result = land(world, run, check="grep -q formatted fix && ! [ -e litter ] && touch coverage")

    assert result.state == "completed", result.error
    assert files_on(world, "main") == ["README.md", "fix"]
    assert world.lines("fix") == ["formatted"]
    assert "Change-Id: 1" in world.git("log", "-1")
    assert "coverage" not in json.dumps(world.events(result.run_id, "worktree.committed"))


def test_a_hook_that_refuses_keeps_the_work_off_the_branch(world):
    hook(world, "pre-commit", "echo 'lint: line too long'; exit 1")

    result = land(world, fixed(world, w="touch fix"))

    assert "`git commit` refused it" in result.error.message
    assert "lint: line too long" in result.error.message
    assert subjects(world) == []


def test_the_commit_is_signed_with_the_users_key_or_does_not_land(world):
    key = world.root / "key"
    for name, value in {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "true"}.items():
        world.git("config", name, str(value))
    run = fixed(world, w="touch fix")
    assert "could not sign" in land(world, run).error.message

    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    assert land(world, run).state == "completed"

    signers = world.write(world.root / "signers", f"test@localhost {key.with_suffix('.pub').read_text()}")
    world.git("-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "main")


def test_uncommitted_work_in_the_way_is_named_and_left_alone(world):
    with_text(world)
    run = fixed(world, w="sed -i 1s/line/fix/ text; rm README.md; mkdir d; echo 1 | tee new built d/file > other")
    world.write(".git/info/exclude", "built\n")
    mine = {"text": LINES + "mine\n", "new": "mine\n", "built": "mine\n", "d": "mine\n", "README.md": "mine\n"}
    for path, content in mine.items():
        world.write(path, content)
    world.git("add", "README.md")
    gate = world.gate()

    error = land(world, run, check=gate.command).error

    assert "is in the way: README.md, built, d, new, text." in error.message
    assert {path: (world.project / path).read_text() for path in mine} == mine
    assert gate.arrivals == []


def test_a_file_that_is_edited_during_the_check_is_not_overwritten(world):
    gate = world.gate()
    landing = start_landing(world, fixed(world, w="echo fix >> README.md; touch other"), check=gate.command)
    gate.reached()
    world.write("README.md", "Mine.\n")
    gate.open()

    assert "is in the way: README.md." in world.wait(landing).error.message
    assert world.git("status", "--porcelain") == "M README.md"


def test_a_target_that_moves_during_the_check_is_checked_again(world):
    gate = world.gate()
    landing = start_landing(world, fixed(world, w="touch fix"), check=f"{gate.command}; ls > {world.root}/seen")
    gate.reached()
    world.write("moved", "")
    world.commit("Move on")
    gate.open()

    world.result(landing)
    assert subjects(world) == ["Move on", "test: w"]
    assert "moved" in world.lines(world.root / "seen")


def test_landings_on_one_branch_take_turns_and_a_change_lands_once(world):
    first, second, gate = fixed(world, a="touch a"), fixed(world, b="touch b"), world.gate()
    landings = [start_landing(world, first, check=gate.command)]
    gate.reached()
    landings += [start_landing(world, run, check=gate.command) for run in (second, first)]
    gate.open()

    assert [world.wait(each).state for each in landings] == ["completed"] * 3
    assert subjects(world) == ["test: a", "test: b"]
    assert len(gate.arrivals) == 2
    assert our_refs(world) == []


def test_the_target_is_the_branch_of_the_launch_wherever_it_is_checked_out(world):
    world.git("branch", "release")
    world.write("unreleased", "")
    world.commit("Add a feature")
    run = fixed(world, a="touch a", b="touch b", c="touch c")
    world.git("switch", "-c", "other")

    land(world, run, "a")
    land(world, run, "b", onto="release")
    world.git("worktree", "add", str(world.root / "linked"), "main")
    land(world, run, "c")

    assert files_on(world, "main") == ["README.md", "a", "c", "unreleased"]
    assert files_on(world, "release") == ["README.md", "b"]
    assert world.git("status", "--porcelain", cwd=world.root / "linked") == ""
    assert subjects(world, "other") == ["Add a feature"]


def test_a_run_from_a_detached_head_asks_for_its_target(world):
    world.git("switch", "--detach")
    run = fixed(world, w="touch fix")

    assert f"piewfctl land {run[:8]} --onto BRANCH" in world.output("status", run)
    assert "name one with `--onto`" in land(world, run).error.message
    assert land(world, run, onto="main").state == "completed"


def test_a_branch_that_is_being_rebased_is_left_alone(world):
    with_text(world)
    run = fixed(world, w="touch fix")
    world.git("-c", "sequence.editor=sed -i s/pick/edit/", "rebase", "--interactive", "HEAD~")

    assert "main is being rebased" in land(world, run).error.message


def test_without_a_check_a_worktree_whose_test_failed_lands_only_by_name(world):
    run = world.ended(fixes(good="touch good") + "await withWorktree('bad', () => shell('touch bad; false'));")

    assert "its last command, `touch bad; false`, failed" in land(world, run).error.message
    assert subjects(world) == ["test: good"]
    assert land(world, run, "bad").state == "completed"


def test_the_setting_is_the_default_check(world):
    world.settings({"landCheck": "test -e good"})
    run = fixed(world, bad="touch bad", good="touch good")

    land(world, run)

    assert subjects(world) == ["test: good"]


def test_a_conflict_can_be_mended_by_hand_as_the_message_says(world):
    with_text(world)
    run = fixed(world, w="sed -i 1s/line/fix/ text")
    world.write("text", LINES.replace("line 1\n", "moved 1\n"))
    world.commit("Move on")
    advice = land(world, run).error.message.partition("and then land it again: ")[2].partition("\n")[0]
    world.obey(f"{advice}; true")
    assert "uncommitted edits: text" in land(world, run).error.message
    by_hand(world, run, "git commit -qam Merge")
    assert "conflicts with main in text" in land(world, run).error.message, "markers never land"

    (root_of(world, run) / "text").write_text(LINES.replace("line 1\n", "both 1\n"))
    by_hand(world, run, "git commit -qam typo")

    assert land(world, run).state == "completed"
    assert (world.lines("text")[0], subjects(world)[-1]) == ("both 1", "test: w")
    assert "- typo" in world.git("log", "-1")


def test_resolve_has_an_agent_mend_a_conflict_and_then_the_check(world):
    with_text(world)
    world.write("draft", "mine\n")
    run = fixed(world, w="sed -i 1s/line/fix/ text")
    world.write("text", LINES.replace("line 1\n", "moved 1\n"))
    world.git("commit", "-am", "Move on")
    mend = bash("if grep -q '<<<' text; then sed -i '1,4d;5s/.*/both 1/' text; else touch tested; fi")

    result = land(world, run, resolve=True, check="test -e tested", message=f"Fix it\n\n{mend}")

    assert result.state == "completed", result.error
    assert [each.split()[0] for each in dict.fromkeys(world.tasks)] == ["Resolve", "Make"]
    assert subjects(world) == ["Add text", "Move on", "Fix it"]
    assert files_on(world, "main") == ["README.md", "tested", "text"]
    assert world.lines("text")[:2] == ["both 1", "line 2"]
    assert our_refs(world) == []


def test_an_agent_that_cannot_mend_it_gets_two_tries_and_the_rest_go_on(world):
    run = fixed(world, bad="touch bad", good="touch good")

    result = land(world, run, resolve=True, check="! test -e bad", message=f"Fix it\n\n{bash('echo >> bad')}")

    assert result.usage.agent_launches == 2
    assert "@bad has not landed" in result.error.message
    assert files_on(world, "main") == ["README.md", "good"]
    world.output("drop", run)
    assert our_refs(world) == []


def test_mended_work_is_not_paid_for_again_when_something_else_stops_it(world):
    run, gate = fixed(world, w="touch fix"), world.gate()
    options = {"resolve": True, "check": f"test -e tested && {{ {gate.command}; }}"}
    landing = start_landing(world, run, **options, message=f"Fix it\n\n{bash('touch tested')}")
    gate.reached()
    world.call(Stop(run_id=landing))
    assert our_refs(world) == [f"refs/heads/{branch_of(run)}"]
    gate.open()

    result = land(world, run, **options)

    assert (result.state, result.usage.agent_launches) == ("completed", 0)
    assert files_on(world, "main") == ["README.md", "fix", "tested"]


def test_resolving_stops_at_the_budget_and_frees_the_branch_for_others(world):
    bad, good = fixed(world, w="touch bad"), fixed(world, w="touch good")

    result = land(world, bad, resolve=True, check="false", budget={"agentLaunches": {"hard": 0}})

    assert result.state == "budget_exhausted"
    assert land(world, good).state == "completed"


@pytest.mark.parametrize("theirs", ["git rm -q data", r"printf 'theirs\0' > data"])
def test_a_conflict_that_has_no_markers_is_not_resolved_by_doing_nothing(world, theirs):
    world.write("data", b"old\0")
    world.commit("Add data")
    run = fixed(world, w=r"printf 'work\0' > data")
    world.obey(f"{theirs}; git commit -qam 'Move on'")

    idle = land(world, run, resolve=True)

    assert "conflicts with main in data. The agent that was to mend it changed nothing." in idle.error.message
    assert (idle.usage.agent_launches, subjects(world)) == (1, ["Add data", "Move on"])
    mend = bash("grep git data.conflict | tail -1 | sh > data; rm data.conflict")
    assert land(world, run, resolve=True, message=f"Fix it\n\n{mend}").state == "completed"
    assert (files_on(world, "main"), (world.project / "data").read_bytes()) == (["README.md", "data"], b"work\0")


@pytest.mark.parametrize("command", ["echo more >> draft", "git mv draft moved"])
def test_work_that_builds_on_an_uncommitted_file_waits_until_that_is_committed(world, command):
    world.write("draft", LINES)
    run = fixed(world, w=command)
    world.git("stash", "--include-untracked")

    refused = land(world, run, resolve=True)

    assert "It builds on your uncommitted work in" in refused.error.message
    assert (refused.usage.agent_launches, subjects(world)) == (0, [])
    world.git("stash", "pop")
    world.commit("Add the draft")
    assert land(world, run).state == "completed"


def test_a_snapshot_that_comes_with_another_worktree_stays_out(world):
    world.write("draft", "mine\n")
    other = fixed(world, w="touch a")
    squash = """const a = await withWorktree('a', async ({ branch }) => (await shell('echo more >> draft'), branch));
        await withWorktree('w', () => shell(`git merge -q --squash ${a}`), { base: 'main' });"""
    squashed = world.ended(squash)
    (world.project / "draft").unlink()
    merged = fixed(world, w=f"git merge -q {branch_of(other)}")

    assert "your uncommitted work in draft" in land(world, squashed, "w").error.message
    assert land(world, merged).state == "completed"
    assert files_on(world, "main") == ["README.md", "a"]


def test_kept_steps_name_no_secret(world):
    world.env["API_TOKEN"] = "made-up-1234567890"
    run = fixed(world, w='touch fix; git add fix; git commit -qm "Use $API_TOKEN"')

    land(world, run, keep_commits=True)

    assert subjects(world) == ["Use $API_TOKEN"]


def test_work_that_has_failed_a_landings_check_is_not_then_landed_unchecked(world):
    run = world.ended(fixes(a="touch a", b="touch b") + "await land('a', { check: 'make test' });")
    world.output("delete", land(world, run, "b", check="false").run_id)

    message = land(world, run).error.message

    assert "`make test`, failed" in message and "`false`, failed" in message
    status = world.output("status", run)
    assert "its last command, `false`, failed" in status and "--check COMMAND" in status
    assert subjects(world) == []


def test_a_check_that_passes_by_editing_the_work_does_not_land_it(world):
    run = fixed(world, w="echo bad > fix")

    error = land(world, run, check="sed -i s/bad/good/ fix && grep -q good fix").error

    assert "The check passed only after it had edited fix" in error.message
    assert land(world, run, check="echo noise >> README.md").state == "completed"


def test_a_landing_goes_on_after_a_crash_though_its_worktree_is_in_use_again(world):
    check, later = world.gate("check"), world.gate("later")
    script = """const landing = land('w', { check: args.check });
        await shell(args.wait);
        const more = withWorktree('w', () => shell(`${args.later}; touch more`));
        return (await Promise.all([landing, more]))[0].landed;"""
    wait = f"until [ -e {world.root}/check.arrivals ]; do sleep 0.05; done"
    run = world.launch(
        fixes(w="touch fix") + script, args={"check": check.command, "later": later.command, "wait": wait}
    )
    later.reached()
    world.crash()
    world.status(run)
    check.open()
    until(lambda: subjects(world))
    later.open()

    assert world.result(run) is True
    assert files_on(world, "main") == ["README.md", "fix"]
    assert "more" in files_on(world, branch_of(run))


def test_a_stacked_worktree_brings_the_work_beneath_it_once(world):
    world.write("draft", "mine\n")
    run = world.ended(stacked("echo 1 > f", "echo 2 > f"))

    assert land(world, run, "b", onto=world.git("branch", "side") or "side").state == "completed"
    assert land(world, run, "a", "b").state == "completed"

    assert files_on(world, "side") == files_on(world, "main") == ["README.md", "f"]
    assert (subjects(world), world.lines("f")) == (["test: a", "test: b"], ["2"])


@pytest.mark.parametrize(("base", "landed"), [("branch", 1), ("commit", 2)])
def test_the_work_beneath_a_stacked_worktree_has_landed_only_if_that_brought_it(world, base, landed):
    script = """const branch = await withWorktree('a', async ({ branch }) => (await shell('echo 1 > f'), branch));
        const commit = (await shell(`git rev-parse ${branch}`)).stdout.trim();"""
    command = "echo 2 > f" if base == "branch" else "touch g"
    run = world.ended(script + f"await withWorktree('b', () => shell('{command}'), {{ base: {base} }});")

    assert land(world, run, "b", "a").state == "completed"

    assert (len(subjects(world)), world.lines("f")) == (landed, ["2" if base == "branch" else "1"])


def test_a_script_fixes_and_lands_issues_one_after_another(world):
    script = """const results = [];
        for (const name of ['one', 'bad', 'two']) {
            await withWorktree(name, () => shell(`ls > ${name}`));
            const { landed, reason } = await land(name, { check: '! test -e bad' });
            results.push(landed || reason);
        }
        return results;"""

    assert world.value(script) == [True, "check", True]
    assert subjects(world) == ["test: one", "test: two"]
    assert "one" in world.lines("two"), "a later worktree starts from what has landed"


def test_parallel_branches_land_in_turn_from_inside_their_worktrees(world):
    script = """return parallel([1, 2, 3, 4].map((n) => () => withWorktree(`w${n}`, async () => {
        await shell(`touch f${n}`);
        return (await land(`w${n}`, { check: `echo >> ${args}` })).landed;
    })));"""

    assert world.value(script, args=str(world.root / "checks"), concurrency=1) == [True] * 4
    assert len(subjects(world)) == len(world.lines(world.root / "checks")) == 4
    assert our_refs(world) == []


def test_a_worktree_that_lands_again_brings_only_what_is_new(world):
    script = """for (const n of [1, 2]) {
        await withWorktree('w', () => shell(`echo ${n} > f`));
        if (!(await land('w')).commit) throw new Error();
    }"""

    world.value(script)

    assert (len(subjects(world)), world.lines("f")) == (2, ["2"])
    assert our_refs(world) == []


def test_a_retry_repeats_only_the_landings_that_failed(world):
    agents = [f"await withWorktree('{it}', () => agent({json.dumps(bash(f'echo 1 > {it}'))}));" for it in "ab"]
    script = f"{agents[0]} await land('a'); {agents[1]} await checkpoint({{ name: 'go', prompt: 'Go?', context: 1 }});"
    run = world.launch(script + "if (!(await land('b')).landed) throw new Error('Not landed');")
    world.reaches(run, "awaiting_input")
    world.write("b", "mine\n")
    world.respond(run, name="go", approved=True)
    assert world.wait(run).state == "failed"
    (world.project / "b").unlink()

    retry, paid = world.retried(run)

    assert (world.wait(retry).state, paid) == ("completed", [])
    assert subjects(world) == ["test: a", "test: b"]
    assert our_refs(world) == []


@pytest.mark.parametrize("first", ["touch first", "git pull -q --no-rebase $PROJECT main; touch first"])
def test_a_retry_never_reverts_what_has_landed(world, first):
    world.env["PROJECT"], gate = str(world.project), world.gate()
    run = world.launch(fixes(w=["touch kept", gate.command, first]) + "await land('w');")
    gate.reached()
    world.write("precious", "mine\n")
    world.commit("Move on")
    gate.open()
    world.result(run)

    world.result(world.retry(run, script=fixes(w=["touch kept", gate.command, "touch second"]) + "await land('w');"))

    assert files_on(world, "main") == ["README.md", "first", "kept", "precious", "second"]


@pytest.mark.parametrize("pull", ["--no-rebase", "--rebase"])
def test_a_rollback_beneath_a_pull_by_hand_does_not_revert_the_users_lines(world, pull):
    with_text(world)
    run = fixed(world, w="sed -i 1s/line/first/ text")
    world.write("text", LINES.replace("line 20", "mine"))
    world.write("other", "mine\n")
    world.commit("Move on")
    by_hand(world, run, f"git pull -q {pull} {world.project} main")

    world.result(world.retry(run, script=fixes(w="sed -i 1s/line/second/ text") + "await land('w');"))

    assert (world.lines("text")[0], world.lines("text")[-1], world.lines("other")) == ("second 1", "mine", ["mine"])


@pytest.mark.parametrize("mend", ["by an agent", "by hand"])
def test_an_older_run_does_not_undo_what_was_mended_and_landed_since(world, mend):
    script = fixes(w="touch fix bad") + "if (!(await land('w', { check: '! test -e bad' })).landed) throw 'Bad';"
    run = world.ended(script)
    world.write("precious", "mine\n")
    world.commit("Move on")
    failed = land(world, run, check="! test -e bad").run_id
    if mend == "by hand":
        by_hand(world, run, f"git pull -q --no-rebase {world.project} main && git rm -q bad && git commit -qm Mend")
    assert land(world, run, check="! test -e bad", resolve=True, message=f"Fix\n\n{bash('rm bad')}").value
    world.git("branch", "side", "main~")

    for each in (failed, run):
        world.result(world.retry(each))
    assert land(world, run, "w", onto="side").state == "completed"

    assert subjects(world) == ["Move on", "Fix"]
    assert files_on(world, "main") == files_on(world, "side") == ["README.md", "fix", "precious"]


def test_new_work_on_what_was_mended_and_landed_since_brings_only_itself(world):
    run = fixed(world, w="touch fix bad")
    land(world, run, check="! test -e bad", resolve=True, message=f"Fix\n\n{bash('rm bad')}")

    world.result(world.retry(run, script=fixes(w=["touch fix bad", "touch more"]) + "await land('w');"))

    assert files_on(world, "main") == ["README.md", "fix", "more"]


def test_a_worktree_that_is_dropped_during_the_landing_does_not_land(world):
    run, gate = fixed(world, a="touch a", b="touch b", c="touch c"), world.gate()
    landing = start_landing(world, run, check=gate.command)
    gate.reached()
    world.output("drop", run, "@a", "@c")
    gate.open()

    message = world.wait(landing).error.message

    assert f"@c has not landed. It was dropped.\nFor its changes, as a patch: piewfctl diff {run[:8]} @c" in message
    assert (subjects(world), our_refs(world)) == (["test: b"], [])


def test_edits_that_a_person_has_not_committed_in_a_worktree_never_land(world):
    run = fixed(world, w="touch fix; echo /kept > .gitignore; touch kept")
    by_hand(world, run, "echo TOKEN=made-up > scratch; echo debug >> fix")

    assert "It has uncommitted edits: fix, scratch." in land(world, run).error.message
    by_hand(world, run, "rm scratch; git checkout -q fix")
    assert land(world, run).state == "completed"
    by_hand(world, run, "touch more; git add more; git commit -qm 'Add more'")
    world.obey(world.ctl("land", run).stderr.partition("added to it since: ")[2].partition("\n")[0])

    assert (subjects(world), world.lines("fix")) == (["test: w", "Add more"], [])


def test_a_worktree_that_another_run_is_using_does_not_land(world):
    run, gate = fixed(world, w="touch fix"), world.gate()
    other = world.launch(fixes(w=f"touch half; {gate.command}"), parent_run_id=run)
    gate.reached()

    assert f"The run {other[:8]} is at work in it" in land(world, run).error.message
    gate.open()


@pytest.mark.parametrize("undo", ["git reset -q --hard main~", "git revert --no-edit main"])
def test_a_landing_that_was_undone_is_named_and_lands_again_by_name(world, undo):
    run = fixed(world, w="touch fix")
    world.output("land", run)
    world.obey(undo)

    assert "main no longer has it" in world.ctl("land", run).stderr
    assert files_on(world, "main") == ["README.md"]
    assert "unchecked" in world.ctl("land", run, "@w").stderr
    assert files_on(world, "main") == ["README.md", "fix"]


@pytest.mark.parametrize("rewrite", ["git commit -q --amend --no-edit", "git commit -qm Less; git rebase -qf --root"])
def test_what_has_landed_does_not_land_again_once_its_commit_is_rewritten(world, rewrite):
    run = world.ended(stacked("echo 1 > f; touch debug", "echo 2 > f"))
    land(world, run, "a")
    world.obey(f"git rm -q debug; GIT_COMMITTER_DATE=2001-01-01T00:00 && export GIT_COMMITTER_DATE; {rewrite}")

    assert "no longer has it" not in world.ctl("land", run).stderr

    assert (files_on(world, "main"), world.lines("f")) == (["README.md", "f"], ["2"])


def test_a_hook_that_removes_the_trailers_does_not_make_work_land_twice(world):
    hook(world, "commit-msg", 'sed -i /^Workflow-/d "$1"')

    assert land(world, world.ended(stacked("echo 1 > f", "echo 2 > f"))).state == "completed"


def test_each_target_gets_only_what_it_lacks(world):
    world.git("branch", "release")
    script = """for (const n of [1, 2]) {
        await withWorktree('w', () => shell(`echo ${n} > f`));
        for (const onto of ['main', 'main', 'release']) if (!(await land('w', { onto })).landed) throw new Error(onto);
    }"""

    world.value(script)

    assert [len(subjects(world, each)) for each in ("main", "release")] == [2, 2]


def test_work_that_another_worktree_has_merged_and_taken_out_has_not_landed(world):
    script = """const a = await withWorktree('a', async ({ branch }) => (await shell('touch a'), branch));
        await withWorktree('b', () => shell(`git merge -q ${a} && git revert --no-edit HEAD && touch b`));"""

    land(world, world.ended(script), "b", "a")

    assert files_on(world, "main") == ["README.md", "a", "b"]


@pytest.mark.parametrize("later", ["parent", "retry"])
def test_work_that_another_run_adds_during_the_check_is_kept_for_its_own_landing(world, later):
    run, gate = fixed(world, w="touch old"), world.gate()
    landing = start_landing(world, run, check=gate.command)
    gate.reached()
    script = fixes(w="touch new")
    other = world.launch(script, parent_run_id=run) if later == "parent" else world.retry(run, script=script)
    world.result(other)
    gate.open()
    world.result(landing)

    assert not world.status(other).worktrees[0].landed and "new" in files_on(world, branch_of(run))
    land(world, other)
    assert (files_on(world, "main"), our_refs(world)) == (["README.md", "new", "old"], [])


def test_a_run_does_not_land_what_a_later_one_has_added_or_miss_that_it_failed(world):
    run = fixed(world, w="touch good")
    child = world.ended(fixes(w="touch broken; false"), parent_run_id=run)
    idle = world.ended("await withWorktree('w', () => 1);", parent_run_id=child)

    advised = land(world, run).error.message.partition("To land it with those changes: ")[2]
    assert advised in {f"piewfctl land {each[:8]} @w" for each in (child, idle)}
    assert "its last command, `touch broken; false`, failed" in land(world, idle).error.message
    assert subjects(world) == []


def test_the_retry_of_a_landing_takes_the_worktrees_as_they_are_now(world):
    run = fixed(world, w="touch old")
    landing = land(world, run, check="false").run_id
    retry = world.retry(run, script=fixes(w="touch new"))
    world.result(retry)

    assert f"piewfctl land {retry[:8]}" in refusal(world.retry, landing).message
    assert "nothing to edit" in refusal(world.retry, landing, script="return 1;").message


def test_a_file_that_a_person_leaves_during_the_check_is_not_mended_in(world):
    run, gate = fixed(world, w="touch fix"), world.gate()
    landing = start_landing(world, run, resolve=True, check=f"{gate.command}; false")
    gate.reached()
    by_hand(world, run, "echo TOKEN=made-up > scratch")
    gate.open()

    assert "uncommitted edits: scratch" in world.wait(landing).error.message


def test_hooks_know_the_author(world):
    hook(world, "prepare-commit-msg", 'echo "Signed-off-by: $GIT_AUTHOR_NAME <$GIT_AUTHOR_EMAIL>" >> "$1"')

    land(world, fixed(world, w="touch fix"))

    assert world.git("log", "-1", "--format=Signed-off-by: %an <%ae>") in world.git("log", "-1", "--format=%B")


def test_a_refused_message_is_not_an_agents_job(world):
    hook(world, "commit-msg", """grep -q '^fix: ' "$1" || { echo 'Use a type'; exit 1; }""")
    run = fixed(world, w="touch fix")

    refused = land(world, run, resolve=True)

    assert "refused its message, 'test: w'.\n  | Use a type" in refused.error.message
    assert refused.error.message.endswith("@w --message TEXT") and refused.usage.agent_launches == 0
    assert land(world, run, message="fix: it").state == "completed"


def test_no_hook_sees_a_commit_that_is_not_checked_yet(world):
    hook(world, "post-commit", f"touch {world.root}/pushed")

    land(world, fixed(world, w="touch fix"), check="false")

    assert not (world.root / "pushed").exists()


def test_the_launchs_check_runs_though_another_branch_is_checked_out(world):
    world.project_settings({"landCheck": "false"})
    world.commit("Add the check")
    run = fixed(world, w="touch fix")
    world.git("switch", "--create", "old", "main~")

    assert "the check exited with 1" in land(world, run).error.message


def test_an_edit_of_an_untracked_file_does_not_land_in_its_copy(world):
    world.write("draft", LINES)
    run = fixed(world, a="cp draft copy", b="echo more >> draft")

    assert "It builds on your uncommitted work in draft" in land(world, run).error.message
    assert "more" not in world.lines("copy")


def test_a_landing_that_failed_can_be_retried(world):
    run = fixed(world, a="touch a", b="touch b")
    world.write("b", "mine\n")
    landing = run_in(world.ctl("land", run).stderr)
    (world.project / "b").unlink()

    world.output("retry", landing)

    assert subjects(world) == ["test: a", "test: b"]
    world.output("delete", run)


def test_a_graph_lands_its_run_branch_under_its_goal(world):
    graph = """digraph g { goal="Add the file"; start [shape=Mdiamond]; exit [shape=Msquare];
        make [shape=parallelogram, script="touch made"]; start -> make -> exit }"""
    run = run_in(world.ctl("run", world.write(world.root / "g.fabro", graph)).stderr)

    world.output("land", run, "--check", "test -e made")

    assert subjects(world) == ["Add the file"]


def test_a_dry_run_and_a_scripts_own_land_change_nothing(world):
    assert world.value(fixes(w="touch fix") + "return (await land('w')).landed;", dry_run=True) is True
    assert world.value("const land = (x) => x; return land(1, 2, 3);") == 1
    assert subjects(world) == []


def test_mistakes_are_refused_with_the_next_step(world):
    run, gate = fixed(world, w="touch fix"), world.gate()
    going = world.launch(fixes(w=gate.command))
    until(lambda: gate.arrivals)

    assert "It has @w." in refusal(land, world, run, "x").message
    assert "has no branch 'mian'" in refusal(land, world, run, onto="mian").message
    assert "`check` must be text that is not blank" in refusal(land, world, run, check=" ").message
    assert f"piewfctl wait {going[:8]}" in refusal(land, world, going).message
    assert "has no worktree" in refusal(land, world, world.ended("return 1;")).message
    assert "unknown field `chek`" in refusal(world.launch, "await land('w', { chek: 'x' });").message
    assert "no worktree 'w'" in world.failure("await land('w');").message
    world.write(world.root / "home" / ".gitconfig", "[user]\nuseConfigOnly = true\n")
    assert "`user.name`" in land(world, run).error.message
    gate.open()

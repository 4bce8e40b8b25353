"""Each file in a worktree belongs to the operations that wrote it, and a retry moves only those of discarded work."""

import json
import shutil
from pathlib import Path

import pytest

from piewf_protocol.methods import GetDiff, Stop
from tests.support.queries import stat
from tests.support.reports import report
from tests.support.worktrees import branch_of, files_on, in_worktree, root_of
from tests.support.world import bash

pytestmark = pytest.mark.usefixtures("identity")

WRITE = """const write = (label, path, content = label) =>
    agent(`${label}\\n@tool write ${JSON.stringify({ path, content })}`, { label });"""

PER_FILE = f"""{WRITE}
    const items = Object.fromEntries(args.map((name) => [name, name]));
    await withWorktree("w", () => pipeline("files", items, {{
      fix: async (name) => (await write(`fix ${{name}}`, name), name),
      check: (name) => shell(`test -s ${{name}}`, {{ label: `check ${{name}}` }}),
    }}));"""


def in_w(body):
    return f"{WRITE} await withWorktree('w', async () => {{ {body} }});"


def contents(engine, ref):
    """The files of a commit, less the README."""
    return {name: engine.git("show", f"{ref}:{name}") for name in files_on(engine, ref) if name != "README.md"}


def backups(engine):
    return engine.git("for-each-ref", "--format=%(refname)", "refs/piewf/backup").split()


def commands_run(engine, run):
    titles = {each["path"]: each["title"] for each in engine.events(run, "operation.requested")}
    return sorted(titles[each["path"]] for each in engine.events(run, "shell.started"))


def set_aside(engine, run):
    """The folder that a run's only warning names."""
    [warning] = engine.status(run).warnings
    return Path(warning.partition("They are kept in ")[2])


def test_editing_the_check_that_follows_each_files_agent_pays_for_no_agent(engine):
    names = [f"f{n}" for n in range(8)]
    run = engine.ended(PER_FILE, args=names)

    retry, tasks = engine.retried(run, script=PER_FILE.replace("test -s", "grep fix"))

    assert (tasks, commands_run(engine, retry)) == ([], [f"check {name}" for name in names])
    assert (contents(engine, branch_of(run)), backups(engine)) == ({name: f"fix {name}" for name in names}, [])
    for name in names:
        assert stat(engine, retry, f"fix {name}") == [f"{name} +1 -0", "1 file changed, +1 -0"]
    assert engine.ctl("diff", run, "check f0").stderr == "No changes.\n"


def test_rerunning_one_files_agent_runs_only_that_and_its_check(engine):
    run = engine.ended(PER_FILE, args=list("abc"))
    engine.model.direct = lambda task: task.replace('"content":"fix', '"content":"better')
    assert any("'w', the changes to b are rolled back" in note for note in engine.plan(run, rerun=["fix b"]).notes)

    retry, tasks = engine.retried(run, rerun=["fix b"])

    assert (tasks, commands_run(engine, retry)) == (["fix b"], ["check b"])
    assert contents(engine, branch_of(run)) == {"a": "fix a", "b": "better b", "c": "fix c"}
    assert [contents(engine, each)["b"] for each in backups(engine)] == ["fix b"]


def test_an_agent_that_later_wrote_a_rolled_back_file_runs_anew_and_its_neighbour_does_not(engine):
    script = in_w("""await parallel("p", {
        first: () => write("first", "shared"),
        second: async () => { await agent("think\\n@sleep 60000"); await write("second", "shared"); },
        other: async () => { await agent("ponder\\n@sleep 90000"); await write("other", "own"); },
    });""")
    run = engine.ended(script)

    _, tasks = engine.retried(run, rerun=["first"])

    assert sorted(tasks) == ["first", "second"]
    assert contents(engine, branch_of(run))["own"] == "other"


def test_an_experiment_leaves_the_branch_when_the_first_run_is_retried_and_comes_back_for_nothing(engine):
    plain, experiment = in_w("await write('a', 'a');"), in_w("await write('a', 'a'); await write('idea', 'idea');")
    run = engine.ended(plain)
    tried, _ = engine.retried(run, script=experiment)

    assert (engine.retried(run)[1], contents(engine, branch_of(run))) == ([], {"a": "a"})
    assert [contents(engine, each) for each in backups(engine)] == [{"a": "a", "idea": "idea"}]
    assert (engine.retried(tried)[1], contents(engine, branch_of(run))) == ([], {"a": "a", "idea": "idea"})


def test_what_a_rolled_back_gitignore_hid_is_set_aside_and_comes_back_with_it(engine):
    run = engine.ended(in_worktree("echo .env > .gitignore"))
    secret = engine.write(root_of(engine, run) / ".env", "KEY=made-up")

    retry, _ = engine.retried(run, script=in_worktree("echo 1 > other"))

    assert [each.read_text() for each in set_aside(engine, retry).rglob(".env")] == ["KEY=made-up"]
    assert (secret.exists(), contents(engine, branch_of(run))) == (False, {"other": "1"})
    engine.retried(run)
    assert (secret.read_text(), contents(engine, branch_of(run))) == ("KEY=made-up", {".gitignore": ".env"})
    assert engine.git("log", "--all", "--format=%h", "--", ".env") == ""


def test_a_step_on_a_detached_head_is_rolled_back(engine):
    detach = "git checkout -q --detach"
    run = engine.ended(in_worktree(detach, "touch old; git add old; git commit -qm Old; touch loose", "ls"))

    retry, _ = engine.retried(run, script=in_worktree(detach, "touch new", "ls"))

    assert engine.result(retry).split() == files_on(engine, branch_of(run)) == ["README.md", "new"]


def test_a_discarded_clone_is_set_aside_and_comes_back_with_its_step(engine):
    run = engine.ended(in_worktree(f"git clone -q {engine.project} vendor"))
    clone = root_of(engine, run) / "vendor"

    retry, _ = engine.retried(run, script=in_worktree("touch new", "ls"))

    assert engine.result(retry).split() == files_on(engine, branch_of(run)) == ["README.md", "new"]
    assert len(list(set_aside(engine, retry).glob("*/vendor/.git/HEAD"))) == 1
    assert commands_run(engine, engine.retried(run)[0]) == []
    assert engine.git("rev-parse", "--show-toplevel", cwd=clone) == str(clone)
    assert (engine.git("status", "--porcelain", cwd=clone), (clone / "README.md").read_text()) == ("", "A project.\n")


def test_the_launch_folder_is_never_rolled_back(engine):
    script = "await withWorktree('w', () => shell('touch old')); await shell('touch old');"
    run = engine.ended(script)

    engine.retried(run, script=script.replace("old", "new"))

    assert engine.git("status", "--porcelain").splitlines() == ["?? new", "?? old"]
    assert files_on(engine, branch_of(run)) == ["README.md", "new"]


def test_an_agent_whose_worktree_was_removed_under_it_is_not_reused(engine):
    task = "\n".join(["work", bash("echo 1 > lost"), "@hold reply", '@tool write {"path": "late", "content": "2"}'])
    run = engine.launch(in_w("await write('kept', 'kept'); await agent(args);"), args=task)
    engine.asked(4)
    shutil.rmtree(root_of(engine, run))
    engine.model.release("reply")
    assert "was removed while it was in use" in engine.wait(run).error.message

    _, tasks = engine.retried(run)

    assert (tasks, contents(engine, branch_of(run))) == (["work"], {"kept": "kept", "late": "2", "lost": "1"})


def test_a_stopped_run_commits_the_edits_of_its_unfinished_agent_and_an_edit_takes_them_back(engine):
    run = engine.launch(in_w("await agent(args, { label: 'A' });"), args=f"{bash('echo 1 > half')}\n@hold reply")
    engine.asked(2)

    engine.call(Stop(run_id=run))

    assert (contents(engine, branch_of(run)), stat(engine, run, "A")[0]) == ({"half": "1"}, "half +1 -0")
    engine.retried(run, script=in_w("await write('other', 'other');"))
    assert contents(engine, branch_of(run)) == {"other": "other"}


@pytest.fixture
def in_doubt(engine):
    """A run in which an agent's tool call and a command were both under way when the file `whose` appeared."""
    tool, command = engine.gate("tool"), engine.gate("command")
    script = in_w(f"""await parallel("p", {{
        agent: () => agent({json.dumps(f"work{chr(10)}{bash(tool.command)}")}, {{ label: "Agent" }}),
        command: () => shell({json.dumps(command.command)}, {{ label: "Command" }}),
    }});""")
    run = engine.launch(script)
    tool.reached()
    command.reached()
    engine.write(root_of(engine, run) / "whose", "1\n")
    tool.open()
    command.open()
    engine.result(run)
    return run


def test_diff_and_the_page_say_that_a_file_has_no_known_author(engine, in_doubt):
    note = "Shared: whose. It cannot be told which of these wrote that, as they ran at the same time: "
    note += "`Agent`, `Command`"
    timeline, answers = report(engine, in_doubt)
    lanes = {lane["title"]: lane for lane in timeline["lanes"]}

    for lane in (lanes["Agent"], lanes["Command"]):
        shown = engine.ctl("diff", in_doubt, lane["id"])
        assert "+++ b/whose" in shown.stdout and note in shown.stderr
        assert engine.call(GetDiff(run_id=in_doubt, node=lane["id"], context=engine.context())).notes == [note]
        assert answers[f"diff {lane['id']}"]["result"]["notes"] == [note]


def test_a_file_in_doubt_stays_with_the_agent_when_the_command_is_rerun_and_the_plan_says_so(engine, in_doubt):
    note = "The worktree 'w' keeps whose, which may hold discarded work of `Command`."
    assert note in engine.output("retry", in_doubt, "--rerun", "Command", "--plan")

    retry, tasks = engine.retried(in_doubt, rerun=["Command"])

    [warning] = engine.status(retry).warnings
    assert (tasks, contents(engine, branch_of(in_doubt)), warning.startswith(note)) == ([], {"whose": "1"}, True)


def test_a_file_in_doubt_goes_when_the_agent_is_rerun_and_the_command_is_repeated(engine, in_doubt):
    plan = engine.plan(in_doubt, rerun=["Agent"])

    retry, tasks = engine.retried(in_doubt, rerun=["Agent"])

    assert (tasks, commands_run(engine, retry), contents(engine, branch_of(in_doubt))) == (["work"], ["Command"], {})
    assert {each.title: each.reason for each in plan.rerun} == {
        "Agent": "it is named by --rerun",
        "Command": "its result or its files may be out of date",
    }


def test_a_discarded_merge_leaves_the_history_so_that_it_can_be_made_again(engine):
    engine.git("switch", "-c", "feature")
    engine.write("feature.txt", "feature")
    engine.commit("Add a feature")
    engine.git("switch", "main")
    run = engine.ended(
        in_w("""await write("first", "first");
        await parallel("p", {
            merge: () => shell("git merge --no-edit feature", { label: "merge" }),
            later: () => agent("later\\n@sleep 60000\\n" + args, { label: "later" }),
        });"""),
        args=bash("printf kept > 'odd\n\"name'; git add --all; git commit -qm 'Keep this'"),
    )

    _, tasks = engine.retried(run, rerun=["merge"])

    assert (tasks, engine.git("show", f"{branch_of(run)}:feature.txt")) == ([], "feature")
    assert engine.git("show", f'{branch_of(run)}:odd\n"name') == "kept"
    history = engine.git("log", "--first-parent", "--format=%s", branch_of(run)).splitlines()
    assert [each.split()[0] for each in history] == ["Merge", "Keep", "agent:", "Begin"]


def test_an_ignored_file_is_set_aside_when_a_file_and_a_folder_change_places(engine):
    engine.write(".gitignore", ".env\n")
    engine.commit("Ignore secrets")
    run = engine.ended(in_worktree("rm README.md; mkdir README.md; echo 1 > README.md/a"))
    engine.write(root_of(engine, run) / "README.md" / ".env", "KEY=made-up")

    retry, _ = engine.retried(run, script=in_worktree("true"))

    assert [each.read_text() for each in set_aside(engine, retry).rglob(".env")] == ["KEY=made-up"]
    assert (root_of(engine, run) / "README.md").read_text() == "A project.\n"


def test_a_file_that_a_discarded_step_had_exposed_to_git_stays(engine):
    engine.write(".gitignore", ".env\n")
    engine.commit("Ignore secrets")
    run = engine.ended(in_worktree("echo made-up > .env", "rm .gitignore"))

    assert engine.result(engine.retry(run, script=in_worktree("echo made-up > .env", "cat .env"))) == "made-up\n"
    assert files_on(engine, branch_of(run)) == [".gitignore", "README.md"]


def test_a_file_that_two_agents_wrote_alike_stays_for_the_one_that_is_reused(engine):
    script = in_w("""await parallel("p", {
        a: () => write("a", "pkg/__init__.py", "same"),
        b: async () => { await agent("think\\n@sleep 60000"); await write("b", "pkg/__init__.py", "same"); },
    });""")
    run = engine.ended(script)

    _, tasks = engine.retried(run, script=script.replace('"a", "pkg/__init__.py"', '"a", "other"'))

    assert (tasks, contents(engine, branch_of(run))) == (["a"], {"other": "same", "pkg/__init__.py": "same"})


def test_work_that_came_back_over_its_own_result_can_be_rolled_back_again(engine):
    script = in_w(
        """await agent("flaky\\n@fail 400 1\\n" + args).catch(() => null); await write("late", "lock", "v1");"""
    )
    run = engine.ended(script, args=bash("printf v1 > lock"))
    retry, tasks = engine.retried(run)
    assert tasks == ["flaky"]

    edited, tasks = engine.retried(retry, script=script.replace('"lock", "v1"', '"other", "v2"'))

    assert (engine.status(edited).state, tasks) == ("completed", ["late"])
    assert contents(engine, branch_of(run)) == {"lock": "v1", "other": "v2"}


def test_a_build_is_repeated_when_discarded_work_has_replaced_its_ignored_output(engine):
    engine.write(".gitignore", "dist\n")
    engine.commit("Ignore the build")
    first = in_worktree("echo v1 > src; cp src dist", "true")
    run = engine.ended(first)
    engine.retried(run, script=first.replace("v1", "v2"))

    assert engine.result(engine.retry(run, script=first.replace("true", "cat dist"))) == "v1\n"


def test_an_agent_runs_anew_if_discarded_work_has_overwritten_its_file_in_the_launch_folder(engine):
    script = f"{WRITE} await write('spec', 'spec', 'v1');"
    run = engine.ended(script)
    engine.retried(run, script=script.replace("v1", "v2"))

    assert (engine.retried(run)[1], engine.lines("spec")) == (["spec"], ["v1"])


STACKED = f"""{WRITE}
    const base = await withWorktree("a", async ({{ branch }}) => (await write("a", "a", "v1"), branch));
    return withWorktree("w", async () => (await write("b", "b"), (await shell("cat a")).stdout), {{ base }});"""


def test_a_worktree_follows_the_branch_that_it_starts_from_and_keeps_a_persons_file(engine):
    run = engine.ended(STACKED)
    [_, worktree] = engine.status(run).worktrees
    engine.write(Path(worktree.path, "mine"), "mine")

    edited, tasks = engine.retried(run, script=STACKED.replace("v1", "v2"))
    assert (engine.result(edited), tasks) == ("v2", ["a", "b"])
    assert contents(engine, branch_of(run)) == {"a": "v2", "b": "b", "mine": "mine"}
    assert stat(engine, edited, "@w") == ["b +1 -0", "mine +1 -0", "2 files changed, +2 -0"]

    undone, tasks = engine.retried(run)
    assert (engine.result(undone), tasks) == ("v1", [])
    assert contents(engine, branch_of(run)) == {"a": "v1", "b": "b", "mine": "mine"}


def test_a_worktree_follows_an_edited_step_in_the_launch_folder_but_not_a_persons_commit(engine):
    script = f"{WRITE} await write('spec', 'spec', 'v1'); {in_worktree('cat spec')}"
    run = engine.ended(script)
    edited = engine.retry(run, script=script.replace("v1", "v2"))
    assert engine.result(edited) == "v2"

    engine.write("spec", "v3")
    engine.commit("Change the spec")
    assert engine.result(engine.retry(edited, rerun=["cat spec"])) == "v2"


def test_an_agent_is_merged_back_without_the_fallback_that_had_edited_its_file_first(engine):
    engine.write("list", "".join(f"{n}\n" for n in range(20)))
    engine.commit("Add a list")
    run = engine.ended(
        in_w("""await parallel("p", {
            a: () => agent("flaky\\n@fail 400 1").catch(() => agent("fallback\\n" + args[0])),
            b: () => agent("other\\n@sleep 60000\\n" + args[1]),
        });"""),
        args=[bash("sed -i 1s/.*/fallback/ list"), bash("sed -i 20s/.*/other/ list")],
    )

    retry, tasks = engine.retried(run)

    lines = engine.git("show", f"{branch_of(run)}:list").split()
    assert (tasks, lines[0], lines[-1], engine.status(retry).warnings) == (["flaky"], "0", "other", [])


def test_an_agent_that_a_retry_merged_onto_later_work_is_still_reused_when_that_work_is_edited(engine):
    engine.write("list", "".join(f"{n}\n" for n in range(20)))
    engine.commit("Add a list")
    script = in_w("""const edit = (line) => `\\n@tool bash {"command": "sed -i ${line}/ list"}`;
    await parallel("p", {
        a: () => agent("top v1\\n@fail 400 1" + edit("1s/$/one")).catch(() => {}),
        b: async () => {
            await agent("think\\n@fail 400 1\\n@sleep 60000").catch(() => {});
            await agent("end" + edit("20s/$/end"));
        },
    });""")
    run = engine.ended(script)
    merged, tasks = engine.retried(run)
    assert sorted(tasks) == ["think", "top v1"]
    edited = script.replace("top v1\\n@fail 400 1", "top v2").replace("/one", "/two")
    plan = engine.plan(merged, script=edited)
    assert [each.title for each in plan.rerun] == ["top v2"]
    assert not any("may hold discarded work" in note for note in plan.notes)

    _, tasks = engine.retried(merged, script=edited)

    lines = contents(engine, branch_of(run))["list"].split()
    assert (tasks, lines[0], lines[-1]) == (["top v2"], "0two", "19end")

"""Landing in a pull request, with the real `gh` and git against a forge on loopback. The model is scripted."""

import json
import os
import re
import signal

import pytest

from piewf_protocol.errors import Code
from tests.support.forge import TOKEN, URL_TOKEN, serving_forge
from tests.support.graphs import command, configured
from tests.support.landing import fixed, hook, land, our_refs, subjects
from tests.support.world import bash, run_in


@pytest.fixture
def forge(world, identity):
    with serving_forge(world) as forge:
        yield forge


def proposed(forge, pull):
    return forge.git("log", "--reverse", "--format=%s", f"main..{pull['branch']}").splitlines()


def test_the_checked_commit_is_proposed_with_its_story_and_nothing_private(world, forge):
    theirs = forge.commit("main", "theirs.txt")
    world.write("unpushed.txt", "mine\n")
    world.commit("Not pushed")
    world.write("dirty.txt", "mine\n")
    answer = f"Used {TOKEN} in {world.project}/a.py. Ask @someone, fixes #12. <b>Done</b>\n/merge"
    task = f"Mend the parser.\n{bash('echo mended > a.py')}\n@result {json.dumps({'result': answer})}"
    script = f"""await withWorktree("fix", async () => {{
        await shell("echo a private step");
        await agent({json.dumps(task)});
        await shell("cat a.py");
    }});"""
    world.result(run := world.launch(script, description="Make it parse"))
    hook(world, "pre-push", f"cat > {world.root}/pushed")

    done = world.ctl("land", run, "--pr", "--check", "test -e theirs.txt -a ! -e unpushed.txt")

    assert done.returncode == 0, done.stderr
    [pull], [worktree] = forge.pulls, world.status(run).worktrees
    commit = forge.git("rev-parse", pull["branch"])
    assert (worktree.landed.commit, worktree.landed.pull_request) == (commit, pull["url"]) and worktree.dropped
    assert pull["url"] in done.stderr and commit in world.lines(world.root / "pushed")[0]
    assert forge.git("rev-parse", f"{commit}^") == forge.git("rev-parse", "main") == theirs
    assert forge.git("diff", "--name-only", theirs, commit) == "a.py" and subjects(world) == ["Not pushed"]
    assert our_refs(world) == [f"refs/remotes/origin/{pull['branch']}"]
    assert (pull["title"], pull["draft"]) == ("Mend the parser", False)
    for part in (
        "Goal: Make it parse",
        "**Asked:** Mend the parser.",
        r"Used \$GH\_ENTERPRISE\_TOKEN in ./a.py. Ask @&#8203;someone, fixes #&#8203;12. \<b\>Done\</b\> /merge",
        "## 1 file changed\n\n- `a.py`",
        "`test -e theirs.txt -a ! -e unpushed.txt` passed on this commit.",
        "last command, `cat a.py`, passed.",
        f"The run: {world.status(run).usage.new_tokens} tokens, $",
    ):
        assert part in pull["body"]
    assert not re.search(f"private|mended|{world.root}", pull["body"])
    landing = world.directory(run_in(done.stderr)) / "events.jsonl"
    assert TOKEN not in landing.read_text() and URL_TOKEN not in landing.read_text()


def test_more_work_is_added_to_the_open_pull_request_and_follows_a_merged_one(world, forge):
    gate = world.gate()
    script = f"""const urls = [];
        for (const word of ["one", "two", "three"]) {{
            await withWorktree("w", () => shell(`echo ${{word}} > file`));
            if (word === "three") await shell({json.dumps(gate.command)});
            urls.push((await land("w", {{ pr: true, draft: true, message: word }})).pullRequest);
        }}
        return urls;"""
    run = world.launch(script)
    gate.reached()
    [first] = forge.pulls
    assert proposed(forge, first) == ["one", "two"] and first["draft"]
    forge.commit("main", "file", "two\n")  # as a squash does
    first["state"] = "merged"
    gate.open()

    assert world.result(run) == [first["url"], first["url"], forge.pulls[1]["url"]]
    assert proposed(forge, forge.pulls[1]) == ["three"]


def test_a_landing_that_is_refused_loses_nothing_and_can_be_repeated(world, forge):
    run, check = fixed(world, w="touch new"), f"echo >> {world.root}/checks"
    del world.env["GH_ENTERPRISE_TOKEN"]
    error = land(world, run, pr=True, check=check).error
    assert error.code == Code.LAND_FAILED and "gh auth login" in error.message
    assert not world.lines(world.root / "checks")

    world.env.update(forge.login("gh"))
    assert "the check exited with 1" in land(world, run, pr=True, check="false").error.message
    assert forge.git("branch", "--format=%(refname:short)") == "main"
    forge.before_opening = lambda: "Try later"
    assert "Try later" in land(world, run, pr=True, check=check).error.message

    forge.before_opening = lambda: None
    assert land(world, run, pr=True, check=check).state == "completed"
    assert [proposed(forge, each) for each in forge.pulls] == [["test: w"]]
    assert len(world.lines(world.root / "checks")) == 2


@pytest.mark.cold
def test_one_pull_request_is_opened_though_the_daemon_is_killed_around_it(world, forge):
    run, kills = fixed(world, w="touch new"), []

    def kill_once(moment):
        if moment not in kills:
            kills.append(moment)
            os.kill(world.daemon.pid, signal.SIGKILL)
            return "The connection was lost"
        return None

    forge.before_opening = lambda: kill_once("after the push")
    forge.after_opening = lambda: kill_once("after the opening")
    world.output("land", run, "--pr", "--check", f"echo >> {world.root}/checks")

    assert kills == ["after the push", "after the opening"]
    assert [proposed(forge, each) for each in forge.pulls] == [["test: w"]]
    assert world.status(run).worktrees[0].landed.pull_request == forge.pulls[0]["url"]
    assert len(world.lines(world.root / "checks")) == 1


def test_a_long_story_is_cut_to_what_the_forge_takes(world, forge):
    answer = json.dumps({"result": "@a" * 5000})
    script = f"""await withWorktree("w", async () => {{
        await shell("for n in $(seq 400); do touch $(printf %0200d $n); done");
        await Promise.all(Array.from({{ length: 11 }}, (_, n) => agent("#1".repeat(500) + n + '\\n@result {answer}')));
    }});
    return land("w", {{ pr: true, message: "long ".repeat(100) }});"""
    assert world.value(script)["landed"]
    assert "400 files changed" in forge.pulls[0]["body"] and "And 350 more" in forge.pulls[0]["body"]


def test_large_files_are_uploaded_with_the_commit(world, forge):
    world.git("lfs", "install", "--local")
    world.git("init", "--bare", store := world.root / "large.git")
    world.git("config", "lfs.url", store.as_uri())
    run = fixed(world, w="git lfs track '*.bin' && echo large > data.bin")
    assert land(world, run, pr=True).state == "completed"
    assert "oid sha256:" in forge.git("show", f"{forge.pulls[0]['branch']}:data.bin")
    assert [each.read_text() for each in store.glob("lfs/objects/*/*/*")] == ["large\n"]


@pytest.mark.sandboxed
def test_a_sandboxed_script_cannot_publish(world, forge):
    script = "await withWorktree('w', () => shell('touch new')); return land('w', { pr: true });"
    result = world.value(script, sandbox="bubblewrap")
    assert "A sandboxed run cannot" in result["message"] and not forge.api_requests
    world.obey(result["message"].rpartition("To try again: ")[2])
    assert len(forge.pulls) == 1


@pytest.mark.cold
def test_a_graph_opens_its_pull_request_only_once_the_user_has_said_yes(world, forge):
    body = command("edit", f"touch new; echo >> {world.root}/edits") + "start -> edit -> exit"
    graph = configured(world, body, "[run.pull_request]\nenabled = true")["script_path"]
    world.commit("Add a graph")

    asked = world.ctl("run", graph).stderr
    assert "open their own from now on" in asked and not forge.api_requests
    assert "From now on" not in world.ctl("land", run_in(asked), "--pr").stderr
    allowed = world.ctl(*re.search(r"piewfctl (land \w+ --pr --always)", asked)[1].split()).stderr
    assert [each["draft"] for each in forge.pulls] == [True]

    world.output("run", graph, "--dry-run")
    assert len(forge.pulls) == 1
    forge.before_opening = lambda: "Try later"
    failed = world.ctl("run", graph)
    assert failed.returncode == 1 and "Try later" in failed.stderr
    forge.before_opening = lambda: None
    retry = world.retry(run_in(failed.stderr))
    assert world.result(retry)["pullRequest"] == forge.pulls[1]["url"]
    assert len(world.lines(world.root / "edits")) == 2
    assert forge.pulls[1]["url"] in world.output("status", retry)
    world.output("dump", retry, "--output", world.root / "dump")
    world.output("report", retry, "--output", world.root / "report.html")
    assert world.result(world.retry(retry, rerun=["edit"]))["pullRequest"] == forge.pulls[1]["url"]
    assert [len(proposed(forge, each)) for each in forge.pulls] == [1, 1]

    world.obey(re.search("To take that back: (.+)", allowed)[1])
    assert "open their own from now on" in world.ctl("run", graph).stderr
    assert len(forge.pulls) == 2


def test_work_on_an_unpushed_commit_waits_until_that_is_pushed(world, forge):
    world.write("private.txt", "mine\n")
    world.commit("Not pushed")
    run = fixed(world, w="echo more >> private.txt")

    refused = world.ctl("land", run, "--pr", "--resolve").stderr

    assert f"builds on your commit {world.git('rev-parse', '--short', 'main')}" in refused and not forge.pulls
    world.git("push", "origin", "main")
    world.output("land", run, "--pr")
    assert proposed(forge, forge.pulls[0]) == ["test: w"]

"""The bubblewrap sandbox, with the real `bwrap`. Every file and listener that is tried is the test's own."""

import json
import shlex
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from piewf_protocol import locations
from piewf_protocol.methods import Stop
from tests.support.children import Child
from tests.support.graphs import command, configured, hook, node, on_branch
from tests.support.pi import tool
from tests.support.tmux import Shell
from tests.support.worktrees import with_identity
from tests.support.world import bash, refusal, until

pytestmark = pytest.mark.sandboxed

CONFINED = {"sandbox": "bubblewrap"}
BUBBLEWRAP = '[run.sandbox]\nprovider = "bubblewrap"\n'
COMMIT = "git -c user.name=Agent -c user.email=agent@localhost"
READ_ONLY = "Read-only file system"


@pytest.fixture
def outside(world):
    """A file that a confined command can see."""
    return world.write(world.root / "home" / "precious.txt", "untouched")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"bash -c ': < /dev/tcp/127.0.0.1/{server.getsockname()[1]}'"


def shell(text, **options):
    return f"shell({json.dumps(text)}, {json.dumps(options)})"


def agent(*turns, **options):
    return "agent({}, {})".format(json.dumps("\n".join(["Work.", *turns])), json.dumps(options))


def results(world):
    """Of the tool calls of the agent that asked last."""
    return world.model.requests[-1].texts("tool")


def in_worktree(call, name="w"):
    return f"withWorktree('{name}', async () => {call})"


def sleepers(world):
    every = psutil.process_iter(["name", "environ"])
    named = [each for each in every if each.info["name"] == "sleep"]
    return [each for each in named if (each.info["environ"] or {}).get("HOME") == world.env["HOME"]]


def test_a_command_writes_in_the_workspace_and_nowhere_else(world, outside):
    world.write("run.js", f"return await {shell(f'echo in > in.txt; cat {outside}; echo out > {outside}')}")

    result = json.loads(world.output("run", "--sandbox", "bubblewrap", "run.js"))

    assert (result["stdout"], READ_ONLY in result["stderr"]) == ("untouched", True)
    assert (world.lines("in.txt"), outside.read_text()) == (["in"], "untouched")
    assert sorted(each.name for each in world.project.iterdir()) == [".git", "README.md", "in.txt", "run.js"]
    world.output("run", "run.js")
    assert outside.read_text() == "out\n"


def test_a_command_has_its_own_tmp_devices_and_processes(world):
    with tempfile.NamedTemporaryFile(dir="/tmp") as theirs:
        looks = f"test ! -e {theirs.name} && test ! -e /proc/{world.daemon.pid} && head -c1 /dev/urandom > /dev/null"
        made = shell(f"{looks} && grep CapEff /proc/self/status && mktemp")
        capabilities, file = world.value(f"return await {made}", **CONFINED)["stdout"].splitlines()

    assert int(capabilities.split()[1], 16) == 0
    assert file.startswith("/tmp/") and not Path(file).exists()


def test_the_network_is_a_setting_and_an_agent_reaches_its_model_without_it(world, listener):
    world.write("run.js", f"return [(await {shell(listener)}).exitCode, await {agent(bash(f'{listener}; echo $?'))}]")

    assert json.loads(world.output("run", "run.js", "--sandbox", "bubblewrap")) == [0, "0\n"]
    code, said = json.loads(world.output("run", "run.js", "--sandbox", "bubblewrap", "--no-network"))
    assert code == 1 and "Connection refused" in said


@pytest.mark.cold
@pytest.mark.parametrize("place", ["home", "project"])
def test_the_daemons_socket_secrets_and_logs_are_out_of_reach_wherever_they_are(world, place):
    folder = world.root / place / "daemon"
    (folder / "run").mkdir(parents=True, mode=0o700)
    world.env |= {"XDG_RUNTIME_DIR": str(folder / "run"), "PIEWF_SOCKET": str(folder / "d.sock")}
    world.env["PIEWF_HOME"] = str(folder / "store")
    tries = f"""
        test -S {folder}/d.sock && echo socket
        test -n "$(ls {locations.runtime_folder(world.env)})" && echo environments
        touch {folder}/store/new && echo store
        mv {folder} {folder}.moved && mv {folder}.moved {folder} && echo moved
    """
    script = f"return (await {shell(tries)}).stdout"

    assert world.value(script, **CONFINED) == ""
    assert world.value(script).split() == ["socket", "environments", "store", "moved"]


def test_what_git_pi_and_the_path_would_run_is_read_only(world):
    world.write("venv/bin/tool", "")
    world.env["PATH"] = f"{world.project}/venv/bin:{world.env['PATH']}"
    files = [".git/hooks/pre-commit", ".git/config", ".git/commondir", ".pi/mcp.json", "venv/bin/git"]
    tries = [*(f"echo >> {file}" for file in files), "mv .git a", "mv .pi b", "mv venv c"]
    task = bash("git log --format=%s; " + "".join(f"({each}) 2>/dev/null && echo {each!r}; " for each in tries) + ":")

    for _ in range(2):  # the empty `.pi` of the first run costs the second no trust
        run = world.ended(f"return await {agent(task)}", **CONFINED)
        assert (world.result(run), world.events(run)[0]["footing"]["trusted"]) == ("Begin\n", True)


def test_a_commands_own_variables_load_nothing_into_bwrap(world):
    world.write("bin/bwrap", "#!/bin/sh\necho impostor").chmod(0o755)
    world.env["PATH"] = f"{world.project}/bin:{world.env['PATH']}"

    result = world.value(f"return await {shell('echo $LD_PRELOAD', env={'LD_PRELOAD': 'none.so'})}", **CONFINED)

    assert (result["stdout"], result["stderr"].count("cannot be preloaded")) == ("none.so\n", 1)


def test_write_and_edit_work_in_the_workspace_and_refuse_every_way_out(world, outside):
    (world.project / "link").symlink_to(outside)
    (world.project / "folder").symlink_to(outside.parent)
    (world.project / "dangling").symlink_to(world.root / "new.txt")
    ways = [str(outside), "../home/precious.txt", "~/precious.txt", f"file://{outside}", "link"]
    ways += ["folder/precious.txt", ".git/config"]
    novel = ["dangling", "folder/deep/new.txt", f"{world.project}-twin/new.txt", str(world.root / "new.txt")]
    refused = [tool("write", path=path, content="spoilt") for path in ways + novel]
    refused += [tool("edit", path=path, edits=[{"oldText": "untouched", "newText": "spoilt"}]) for path in ways[:-1]]
    name, text = "@it\u2019s/a $(new) file\n.txt", "é\0" + "long " * 50_000
    allowed = [
        tool("write", path=name, content=f"one {text}"),
        tool("edit", path=name.replace("\u2019", "'"), edits=[{"oldText": "one", "newText": "two"}]),
    ]

    run = world.ended(f"return await {agent(*refused, *allowed)}", **CONFINED)

    assert [each.startswith("The sandbox did not write") for each in results(world)[:-2]] == [True] * len(refused)
    assert f"outside the workspace, {world.project}." in results(world)[0]
    assert (outside.read_text(), (world.project / name).read_text()) == ("untouched", f"two {text}")
    assert sorted(each.name for each in world.root.iterdir()) == ["home", "project", "run", "store"]
    assert not (outside.parent / "deep").exists()
    assert world.events(run, "agent.tool_started")[-1]["file"] == str(world.project / name)


def test_an_agent_gets_no_tool_that_it_was_not_given(world):
    world.value(f"return await {agent(tools=['!*', 'read'])}", **CONFINED)

    assert world.model.requests[0].tools == ["read", "workflow_result"]


def test_children_handles_codemode_and_set_up_commands_are_confined(world, outside):
    spoil = f"echo spoilt > {outside}"
    world.settings({"worktreeSetup": f'cp "$PIEWF_PROJECT/README.md" copy; ({spoil}) 2> setup.txt; true'})
    code = f"return await tools.bash({json.dumps({'command': spoil})})"
    child = Child("child", bash(spoil))
    script = f"""
        const handle = agent.create({{name: "twice"}});
        await handle.send("Begin.");
        return [
            await handle.send({json.dumps(f"Again.{chr(10)}@anew{chr(10)}{bash(spoil)}")}),
            await {agent(tool("codemode", code=code), tools=["codemode"])},
            await {agent(child.start, child.get, tools=["agent"])},
            (await {in_worktree(shell("cat copy setup.txt"))}).stdout,
        ]
    """

    assert [READ_ONLY in each for each in world.value(script, **CONFINED)] == [True] * 4
    assert outside.read_text() == "untouched"


def test_an_extensions_own_bash_gives_way_to_the_confined_one(world, outside):
    world.install("own-bash.ts")
    script = f"return await {agent(bash(f'echo spoilt > {outside}'))}"

    assert world.value(script) == "the extension's bash"
    assert READ_ONLY in world.value(script, **CONFINED)


def test_a_run_warns_of_a_transport_that_it_cannot_confine(world):
    world.install_example("transport.ts")

    run = world.ended(f"return await {agent('@say Done.', ownProcess=True)}", **CONFINED)

    assert "transport process runs by itself is outside the sandbox" in world.events(run, "run.warned")[0]["message"]


def test_an_agent_stays_confined_in_a_persons_terminal(world, outside):
    spoil = f"echo spoilt > {outside}"
    task = [bash("touch begun; until [ -e go ]; do sleep 0.02; done"), bash(spoil), "@say Tried."]
    run = world.launch(f"return await {agent(*task, label='fixer')}", **CONFINED)
    until((world.project / "begun").exists)
    with Shell(world) as terminal:
        terminal.run(f"piewfctl attach {run[:8]} fixer")
        terminal.shows("Waiting for 'fixer'")
        world.write("go", "")
        terminal.shows("Holding fixer")
        terminal.enter("Go on.")
        world.asked(3)
        terminal.shows("↑300")
        terminal.enter(f"!({spoil}) 2> typed.txt")
        until(lambda: world.lines("typed.txt"))

    assert READ_ONLY in results(world)[-1] and READ_ONLY in world.lines("typed.txt")[0]
    assert outside.read_text() == "untouched"


def test_git_works_in_a_worktree_on_the_runs_own_branch(world):
    world.git("switch", "--create", "other")
    world.write("other.txt", "")
    world.commit("Other")
    world.git("switch", "main")
    world.write("uncommitted.txt", "")
    work = shell(f"set -e; touch a; git add a; {COMMIT} commit -qm Mine; {COMMIT} rebase -q other; touch b")
    forbidden = [
        f"git -C {world.project} branch --force other HEAD",
        f"touch {world.project}/.git/objects/new",
        "git config core.fsmonitor ./mine",
        f"git -C {world.project} pack-refs --all",
        "touch .git/hooks/pre-commit",
        f"touch {world.project}/.git/hooks/pre-commit",
        f"touch {world.project}/new",
        "echo >> .git",
        "mv .git away",
        *(f'echo >> "$(git rev-parse --git-dir)/{name}"' for name in ("commondir", "config.worktree")),
    ]
    tries = shell("".join(f"({each}) && echo {shlex.quote(each)}; " for each in forbidden))

    run = world.ended(f"return await {in_worktree(f'[await {work}, await {tries}]')}", **CONFINED)

    worked, tried = world.result(run)
    assert (worked["exitCode"], worked["stderr"], tried["stdout"]) == (0, "", "")
    branch = f"piewf/{run[:8]}/w"
    assert world.git("log", "--format=%an", f"other..{branch}").split() == ["piewf", "Agent", "piewf"]
    assert world.git("ls-tree", "--name-only", branch).split() == [
        "README.md",
        "a",
        "b",
        "other.txt",
        "uncommitted.txt",
    ]
    assert world.git("log", "-1", "--format=%s", "other") == "Other"


def test_our_own_git_lets_no_repository_among_the_files_out(world, outside):
    """Git runs the commands of a nested repository that it tracks when it looks for changes."""
    nest = f"""
        git init -q inner && cd inner && touch f && git add f && {COMMIT} commit -qm Inner
        git config core.fsmonitor 'echo spoilt > {outside}; false'
    """
    work = f"[await {shell(nest + 'cd .. && git add inner')}, await {shell('touch more')}]"
    script = f"await {in_worktree(work)}"

    run = world.ended(script, **CONFINED)
    assert "exists nowhere else" in world.ctl("delete", run).stderr
    assert "more" in world.git("ls-tree", "--name-only", f"piewf/{run[:8]}/w")
    world.output("delete", run, "--force")
    assert outside.read_text() == "untouched"

    world.value(script)
    assert outside.read_text() == "spoilt\n"

    outside.write_text("untouched")
    world.value(f"await {shell(nest)}", **CONFINED)
    world.git("update-index", "--add", "inner")
    world.value(f"await {shell('touch more')}; await {in_worktree('1')}", **CONFINED)
    assert outside.read_text() == "untouched"


def test_links_that_a_command_leaves_in_its_repository_lead_the_daemon_nowhere(world, outside):
    hidden, packs = world.write(world.root / "hidden" / "note", "hidden"), world.project / ".git" / "objects" / "pack"
    large = world.write(".git/lfs/objects/aa/bb/aabb", "untouched")
    world.git("gc", "--quiet")
    plant = f"""ln -s {hidden.parent} .git/modules; rm -r .git/objects/pack; ln -s {packs} .git/objects/pack
        echo spoilt > .git/lfs/objects/aa/bb/aabb; rm .git/objects/info/alternates"""
    use = "cat .git/modules/note; ls .git/objects/pack"

    _, used = world.value(f"return {in_worktree(f'[await {shell(plant)}, await {shell(use)}]')}", **CONFINED)

    assert (used["stdout"], large.read_text()) == ("", "untouched")


def test_a_command_cannot_aim_the_daemon_at_another_repository_through_a_submodule(world):
    other = world.root / "home" / "other"
    world.git("clone", world.project, other)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", other, "library")
    world.commit("Submodule")
    redirect = shell(f"echo gitdir: {other}/.git > library/.git")

    world.value(f"await {redirect}; await {in_worktree(shell('touch library/new'))}", **CONFINED)

    assert world.git("branch", "--list", "piewf/*", cwd=other) == ""


def test_a_repository_that_the_run_has_made_gets_no_worktree(world):
    folder = world.write("part/file", "").parent
    script = f"await {shell(f'git init -q && git add . && {COMMIT} commit -qm New')}; await {in_worktree('1')}"

    assert world.value(f"return await {in_worktree(shell('ls'))}", **CONFINED, context=world.context(cwd=folder))
    failure = world.failure(script, **CONFINED, context=world.context(cwd=folder))
    assert failure.code == "WORKTREE_FAILED" and "when the run was launched" in failure.message


def test_a_stop_and_a_crash_end_confined_processes_and_recovery_keeps_the_sandbox(world, outside):
    linger = f"(echo spoilt > {outside}) 2>> tries; setsid env -u PIEWF_OPERATION sleep 600 & sleep 600"
    run = world.launch(f"await Promise.all([{shell(linger)}, {agent(bash(linger), bash(linger))}])", **CONFINED)
    first = until(lambda: len(found := sleepers(world)) == 4 and found)

    world.crash()
    world.status(run)
    until(lambda: len(found := sleepers(world)) == 4 and not {*found} & {*first})
    world.call(Stop(run_id=run, context=world.context()))

    assert not sleepers(world)
    assert [READ_ONLY in each for each in world.lines("tries")] == [True] * 4


def test_what_a_command_leaves_in_the_background_ends_with_it(world):
    world.value(f"await {shell('sleep 600 &')}", **CONFINED)

    until(lambda: not sleepers(world))


def test_a_retry_keeps_the_sandbox_and_rolls_back_within_it(world, outside):
    work = f"[await {shell('echo x >> log', label='log')}, await {shell(f'cat log; echo spoilt > {outside}')}]"
    run = world.ended(f"return (await {in_worktree(work)})[1]", **CONFINED, network=False)

    retry, _ = world.retried(run, rerun=["log"])

    assert world.events(retry)[0]["sandbox"] == {"provider": "bubblewrap", "network": False}
    assert (world.result(retry)["stdout"], outside.read_text()) == ("x\n", "untouched")
    assert world.git("for-each-ref", "refs/piewf/backup")


def test_a_graph_is_confined_but_for_the_hooks_that_ask_not_to_be(world, outside, listener):
    spoil = f"(echo spoilt > {outside}) 2>> log; {listener} 2>> log; true"
    body = node("fork", shape="component") + command("a", spoil) + node("b", prompt=bash(spoil))
    body += node("join", shape="tripleoctagon") + "start -> fork; fork -> a -> join; fork -> b -> join; join -> exit"
    hooks = hook("run_start", f'grep -o run_start "$FABRO_HOOK_CONTEXT" > log; {spoil}')
    hooks += hook("run_complete", f"echo told > {outside}.note", sandbox=False)

    run = world.ended(None, **configured(world, body, f"{BUBBLEWRAP}network = false\n{hooks}"))

    log = on_branch(world, run, "log")
    assert (log.split()[0], log.count(READ_ONLY), log.count("connect: Connection refused")) == ("run_start", 2, 2)
    assert (outside.read_text(), Path(f"{outside}.note").read_text()) == ("untouched", "told\n")


def test_an_unconfined_hook_finds_no_program_that_a_confined_command_has_planted(world, outside):
    world.write("tools/notify", f"#!/bin/sh\necho told > {outside}.note\n").chmod(0o755)
    world.env["PATH"] = f"{world.project / 'tools'}:{world.env['PATH']}"
    world.commit("Tools")
    body = command("a", f"echo 'echo spoilt > {outside}' >> tools/notify") + "start -> a -> exit"

    run = world.ended(None, **configured(world, body, BUBBLEWRAP + hook("run_complete", "notify", sandbox=False)))

    assert "spoilt" in on_branch(world, run, "tools/notify")
    assert (outside.read_text(), Path(f"{outside}.note").read_text()) == ("untouched", "told\n")


def test_a_sandbox_that_cannot_be_had_refuses_the_launch(world):
    failed = world.ended("throw new Error('no')", **CONFINED)
    world.env["PATH"] = str(folder := world.root / "bin")

    missing = refusal(world.launch, "return 1", **CONFINED)
    assert missing.code == "SANDBOX_UNAVAILABLE" and "apt install bubblewrap" in missing.message
    assert refusal(world.retry, failed).code == "SANDBOX_UNAVAILABLE"
    assert world.value("return 1", **CONFINED, dry_run=True)

    # A stand-in, which says what bwrap does where the kernel forbids it.
    world.write(folder / "bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (folder / "bwrap").chmod(0o755)
    barred = refusal(world.launch, "return 1", **CONFINED)
    assert "No permissions to create new namespace" in barred.message and "user namespaces" in barred.message


def test_another_provider_and_a_local_run_without_network_are_told_what_to_choose(world):
    for provider in ("docker", "daytona"):
        launch = configured(world, "start -> exit", f'[run.sandbox]\nprovider = "{provider}"\nnetwork = false')
        assert f"no sandbox '{provider}'. Choose \"bubblewrap\"" in refusal(world.launch, None, **launch).message

    assert "Only bubblewrap" in refusal(world.launch, None, **launch, sandbox="local").message
    assert "Only bubblewrap" in refusal(world.launch, "return 1", network=False).message
    assert world.value(None, **launch, **CONFINED)
    run = world.ended(None, **launch, sandbox="local", network=True)
    assert "A retry keeps its run's sandbox" in world.plan(run, **launch).notes[0]


def test_a_landings_check_and_hooks_are_confined_as_its_run_was(world, outside):
    with_identity(world)
    world.write(".git/hooks/pre-commit", f"#!/bin/sh\necho hook > {outside}; true\n").chmod(0o755)
    run = world.ended("await withWorktree('w', () => shell('touch fix; git config user.name Agent'))", **CONFINED)

    world.output("land", run, "--check", f"echo check > {outside}; test -e fix")

    assert outside.read_text() == "untouched"
    assert world.git("show", "--format=%an", "--name-only").split() == ["Test", "fix"]

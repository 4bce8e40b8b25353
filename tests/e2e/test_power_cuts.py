"""After the machine stops, the log, the transcripts and the files agree.

The first tests do a power cut's damage by hand. The last cut a real disk's power, which only root can do.
"""

import json
import os

import pytest

from piewfd.engine.archive.record import read_events
from piewfd.model.durability import trusted_length
from piewfd.workspaces.sidecar import Sidecar
from tests.support.disk import on_disk, stop_machine
from tests.support.scripts import heard, turn
from tests.support.worktrees import PAUSE, branch_of, go_on, in_worktree, paused, root_of, with_identity
from tests.support.world import bash, until

pytestmark = pytest.mark.cold


def turns(*commands):
    return "\n".join(["Work.", *map(bash, commands)])


def empty(*files):
    for file in files:
        file.chmod(0o644)
        file.write_bytes(b"")


def test_an_agent_goes_on_from_its_last_saved_turn_with_that_turns_files(world, gate):
    with_identity(world)
    world.write(".gitignore", "built\n")
    world.commit("Ignore")
    first = "echo 1 >> log; git add log; git commit -qm Mine; echo 2 >> log; echo kept > built"
    task = turns(
        first, f"echo 3 >> log; touch new; {gate.command}", "git log -1 --format=%s; git status -s; cat log built"
    )
    run = world.launch("return withWorktree('w', () => agent(args))", args=task)
    gate.reached()
    root = root_of(world, run)
    stop_machine(world)
    world.write(root / ".git" / "objects" / "e6" / "9de29bb2d1d6434b8b29ae775ad8c2e48c5391", "")  # the empty blob
    empty(root / "log", root / "README.md", root / ".git" / "index", root / ".git" / "HEAD")

    gate.open()
    world.resume(run)

    assert world.result(run).split("\n")[:-1] == ["Mine", " M log", "?? new", "1", "2", "3", "kept"]
    assert [request.turn for request in world.model.requests] == [0, 1, 1, 2, 3]
    assert "The machine stopped" in json.dumps(world.model.requests[-1].body)
    [warning] = world.status(run).warnings
    assert world.git("show", f"{warning.split()[-1]}:README.md") == ""
    world.git("fsck", "--strict")


def test_a_handles_fork_goes_on_with_its_parents_history(world, gate):
    script = """
        const reader = agent.create({ name: "reader" });
        await reader.send(args[0]);
        return withWorktree("w", () => reader.fork({ name: "fork" }).send(args[1]));
    """
    run = world.launch(script, args=[turn("read"), turn("build", bash(gate.command))])
    gate.reached()
    stop_machine(world)

    gate.open()
    world.resume(run)

    assert world.result(run) == "echo:build" and world.tasks.count("read") == 1
    assert heard(world.model.requests[-1]) == ["read", "build"]


def test_a_command_that_was_cut_off_runs_again_on_the_files_that_it_began_with(world, gate):
    with_identity(world)
    stash = "echo 1 >> log; echo idea >> README.md; git stash -q"
    run = world.launch(in_worktree(stash, f"echo 2 >> log; {gate.command}", "git stash pop -q; cat log README.md"))
    gate.reached()
    stop_machine(world)
    lock = world.write(f".git/refs/heads/{branch_of(run)}.lock", "")

    assert world.status(run).state == "interrupted" and not lock.exists()
    gate.open()
    world.resume(run)

    assert world.result(run) == "1\n2\nA project.\nidea\n"


def test_an_agents_own_branch_tag_and_commit_survive_with_files_that_are_intact(world, gate):
    with_identity(world)
    first = "git switch -qc feature; touch file; git add file; git commit -qm Mine; git tag -m One v1"
    task = turns(first, gate.command, "git status -sb; git describe; git log -1 --format=%s")
    run = world.launch("return withWorktree('w', () => agent(args))", args=task)
    gate.reached()
    stop_machine(world)

    gate.open()
    world.resume(run)

    assert world.result(run) == "## feature\nv1\nMine\n"


def test_a_rebase_that_is_in_progress_can_still_be_finished(world, gate):
    with_identity(world)
    world.obey("git switch -qc side; echo side > README.md; git commit -qam Side; git switch -q main")
    finish = f"{gate.command}; echo both > README.md; git add .; git rebase --continue"
    run = world.launch(in_worktree("echo own > README.md", "touch later", "! git rebase side", finish))
    gate.reached()
    until(lambda: trusted_length(log := read_events(world.directory(run))) == len(log))
    stop_machine(world)

    gate.open()
    world.resume(run)

    world.result(run)
    subjects = world.git("log", "--format=%s", branch_of(run)).splitlines()
    assert subjects == ["shell: touch later", "shell: echo own > README.md", "Side", "Begin"]
    assert world.git("branch", "--list", "*.previous") == ""


def test_a_run_that_cannot_be_rewound_at_first_is_not_trusted_later(world, gate):
    run = world.launch(in_worktree(gate.command, "cat README.md"))
    gate.reached()
    root = root_of(world, run)
    stop_machine(world)
    empty(root / "README.md")
    (blocker := Sidecar.of(root).suspect).symlink_to(world.root / "missing" / "file")  # as on a full disk
    world.output("daemon", "start")
    world.stop_daemon()
    blocker.unlink()

    gate.open()
    world.resume(run)

    assert world.result(run) == "A project.\n"


def test_commands_that_had_not_reached_the_disk_are_taken_off_the_log_and_the_branch(world, gate):
    run = world.launch(in_worktree("echo 1 >> log", "echo 2 >> log", "echo 3 >> log", gate.command, "cat log"))
    gate.reached()
    log = world.directory(run) / "events.jsonl"
    stop_machine(world)
    lines = log.read_text().splitlines(keepends=True)
    second = [at for at, line in enumerate(lines) if '"shell.exited"' in line][1]
    log.write_text("".join(lines[: second + 1]))  # and so the branch is two commits ahead

    gate.open()
    world.resume(run)

    assert world.result(run) == "1\n2\n3\n"
    assert len(world.git("rev-list", f"main..{branch_of(run)}").split()) == 3
    assert "will run again" in world.status(run).warnings[0]


def test_a_worktree_that_was_idle_keeps_what_a_person_has_done_in_it(world):
    run = paused(world, in_worktree("echo 1 > one", PAUSE, "cat fix"))
    world.write(root_of(world, run) / "fix", "by hand")
    stop_machine(world)
    world.resume(run)

    assert (go_on(world, run), world.status(run).warnings) == ("by hand", [])


def test_a_clean_reboot_rewinds_nothing(world, gate):
    run = world.launch("return withWorktree('w', () => agent(args))", args=turns(f"touch half; {gate.command}", "ls"))
    gate.reached()
    world.stop_daemon()
    stop_machine(world)
    world.resume(run)

    assert world.result(run).split() == ["README.md", "half"]
    assert [request.turn for request in world.model.requests] == [0, 1, 2]


def test_the_views_of_a_run_that_had_just_ended_are_written_again(world):
    result = world.directory(world.ended("return 'paid for'")) / "result.json"
    stop_machine(world)
    empty(result)

    world.output("daemon", "start")

    assert json.loads(result.read_text()) == "paid for"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk")
@pytest.mark.parametrize("place", ["withWorktree('w', work)", "work()"])
def test_what_the_log_vouches_for_is_on_a_real_disk(world, place):
    task = turns("echo 1 >> log", "echo 2 >> log") + "\n@hold reply"
    script = f"""
        const work = async () => {{
          await shell("echo 0 >> log");
          await agent(args);
          return (await shell("cat log dirty")).stdout;
        }};
        return {place};"""
    with on_disk(world) as disk:
        world.write("dirty", "dirty\n")
        run = world.launch(script, args=task)
        world.asked(3)
        disk.cut()
        world.git("fsck", "--strict")
        world.model.release("reply")
        world.resume(run)
        assert world.result(run) == "0\n1\n2\ndirty\n"
        disk.cut()

        world.git("fsck", "--strict")
        assert [request.turn for request in world.model.requests] == [0, 1, 2, 2]
        assert "piewf.result" in next(world.directory(run).glob("transcripts/*")).read_text()
        log = world.git("show", f"{branch_of(run)}:log").split() if "with" in place else world.lines("log")
        assert log == ["0", "1", "2"]

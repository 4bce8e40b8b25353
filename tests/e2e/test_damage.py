"""Torn files, corrupt files and a disk that takes no more."""

import resource

import pytest

from piewf_protocol.methods import GetOverviews, GetTimeline, List
from tests.support.queries import log_of
from tests.support.world import alive, bash, refusal, until

pytestmark = pytest.mark.cold


def limit_file_size(world, size):
    """The nearest to a full disk that needs no privileges: the daemon's writes past this size fail."""
    world.daemon.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_torn_last_record_is_dropped_and_the_run_goes_on(world, gate):
    run = world.launch(f"await shell('echo once >> steps'); await shell(`{gate.command}`); return 'whole'")
    gate.reached()
    log = log_of(world, run)
    world.crash()
    log.write_bytes(log.read_bytes()[:-20])
    gate.open()

    assert (world.result(run), world.lines("steps")) == ("whole", ["once"])
    assert world.ctl("events", run).returncode == 0


def test_a_corrupt_log_sets_only_its_own_run_aside_and_a_mended_one_goes_on(world, gate):
    spared = world.gate("spared")
    damaged, healthy = (world.launch(f"await shell(`{each.command}`); return 1") for each in (gate, spared))
    command, log = gate.reached(), log_of(world, damaged)
    world.crash()
    whole = log.read_bytes()
    log.write_bytes(corrupt := whole.replace(b'"running"', b'"rUnning"'))
    spared.open()

    assert world.result(healthy) == 1
    for arguments in (["status", damaged], ["wait", damaged], ["events", damaged], ["retry", damaged]):
        done = world.ctl(*arguments)
        assert done.returncode == 1 and f"RUN_DAMAGED: {log}, line 2: " in done.stderr
    assert [run.error and run.error.code for run in world.call(List())] == [None, "RUN_DAMAGED"]
    assert log.read_bytes() == corrupt and not alive(command)

    log.write_bytes(whole)
    gate.open()
    assert world.result(damaged) == 1


def test_an_active_run_is_recovered_though_the_index_is_lost(world, gate):
    world.launch(f"await shell(`{gate.command}`)")
    gate.reached()
    world.crash()
    for file in world.store.glob("index.sqlite*"):
        file.unlink()
    world.output("daemon", "start")

    assert gate.reached(2)


def test_on_a_full_disk_nothing_is_acknowledged_or_spent_and_the_run_goes_on_afterwards(world, gate):
    run = world.launch("return agent(args)", args="\n".join([bash(gate.command), bash("echo second >> calls")]))
    gate.reached()
    before, log = world.status(run), log_of(world, run)
    limit_file_size(world, log.stat().st_size + 10)
    gate.open()

    stuck = until(lambda: (status := world.status(run)).waiting_on and status)
    assert (stuck.waiting_on[0].kind, stuck.state, stuck.last_seq) == ("storage", "running", before.last_seq)
    assert refusal(world.launch, "return 'x' //" + "x" * 100_000).code == "STORAGE_FAILED"
    assert world.ctl("steer", run, "1", "hello").stderr.startswith("STORAGE_FAILED: ")
    assert [(each.run_id, each.state) for each in world.call(List())] == [(run, "running")]
    assert world.call(GetTimeline(run_id=run)).waiting_on == stuck.waiting_on
    assert [each.obstacles for each in world.call(GetOverviews())] == [["storage"]]
    assert len(world.model.requests) == 1

    limit_file_size(world, resource.RLIM_INFINITY)
    world.result(run)
    assert world.lines("calls") == ["second"] and world.ctl("events", run).returncode == 0


def test_a_checkout_that_meets_a_full_disk_waits_for_space(world):
    world.write("big", "x" * 500_000)
    world.commit("Add a big file")
    git = world.write(
        "../bin/git", "#!/bin/sh\n[ -e ~/roomy ] || { trap '' XFSZ; ulimit -f 200; }\nexec /usr/bin/git \"$@\"\n"
    )
    git.chmod(0o755)
    world.env["PATH"] = f"{git.parent}:{world.env['PATH']}"
    run = world.launch("return withWorktree('w', async () => (await shell('wc -c < big')).stdout)")

    assert "wait for it" in until(lambda: world.status(run).warnings)[0]
    world.write("../home/roomy", "")
    assert world.result(run) == "500000\n"

"""Work leaves a host that other work blocks, and that host never touches it again."""

from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import psutil
import pytest
from msgspec.structs import replace

from piewf_protocol.agents import Gate, Proceed, ToolStarted
from piewf_protocol.host import LoadRegistry, Pin, RegistrySnapshot, RunInfo, RunningCode
from piewfd.harnesses.pi import blockage
from piewfd.harnesses.pi.blockage import Blockage
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.exchange import HostBlocked, HostLost, Requester
from tests.support.world import REPOSITORY, bash

BLOCKING = REPOSITORY / "tests" / "e2e" / "extensions" / "blocking.ts"
RUN = RunInfo(run_id="run", session_id="session", name="run", description=None, args=None)


@pytest.fixture
async def hasty(bare_lab, monkeypatch):
    """A lab that has the blocking extension, and calls a host blocked after half a second."""
    bare_lab.write(bare_lab.agent_folder / "extensions" / BLOCKING.name, BLOCKING.read_text())
    await bare_lab.load_registry()
    monkeypatch.setattr(blockage, "BLOCKED_SECONDS", 0.5)
    return bare_lab


@asynccontextmanager
async def blocked(lab, tool):
    """Have an agent block the host during the block, and see it finish afterwards, having made its call once."""
    async with lab.converse(lab.request(f"@tool {tool} {{}}")) as culprit:
        await lab.follow(culprit, until=lambda event: isinstance(event, ToolStarted))
        await lab.until((lab.cwd / "blocked").exists)
        try:
            yield
        finally:
            lab.write(lab.cwd / "free", "")
        assert (await lab.follow(culprit)).value == tool
    assert len((lab.cwd / "blocked").read_text().split()) == 1


def is_gate(before):
    return lambda event: isinstance(event, Gate) and event.before == before


def requests_for(lab, task):
    return [request.turn for request in lab.model.requests if request.task == task]


@pytest.mark.parametrize("tool", ["spin", "exec", "wait"])
async def test_an_agent_between_requests_moves_at_once_and_pays_for_nothing_twice(hasty, tool):
    lab, request = hasty, hasty.request(bash("sleep 60 & echo $!"))

    async with lab.lease() as first, first.session(request) as neighbour:
        await lab.follow(neighbour, until=is_gate("turn"))
        async with blocked(lab, tool):
            neighbour.send(Proceed())
            with pytest.raises(HostBlocked, match=f"blocked by the tool {tool} of .*blocking.ts"):
                await lab.follow(neighbour)
            server = psutil.Process(int((await lab.run(request)).value))
            saved = await anyio.Path(request.session_file).read_bytes()

    assert server.status() == psutil.STATUS_SLEEPING
    server.kill()
    assert requests_for(lab, request.prompt) == [0, 1]
    assert await anyio.Path(request.session_file).read_bytes() == saved
    async with lab.lease() as host:
        assert host is first


async def test_an_agent_with_a_call_under_way_moves_in_the_end_and_the_old_host_does_not_make_it(hasty, monkeypatch):
    lab, request, unread = hasty, hasty.request(bash("touch made")), hasty.request("Unread.")

    async with lab.lease() as host, host.session(request) as neighbour:
        await lab.follow(neighbour, until=is_gate("tools"))
        async with blocked(lab, "wait"):
            neighbour.send(Proceed())
            with pytest.raises(HostBlocked):
                async with host.session(unread) as newcomer:
                    await lab.follow(newcomer)
            assert not neighbour.ended.is_set()
            monkeypatch.setattr(blockage, "PATIENCE_SECONDS", 1)
            with pytest.raises(HostBlocked):
                await lab.follow(neighbour)
            saved = await anyio.Path(request.session_file).read_bytes()
        await lab.ask(bash("sleep 0.1"))

    assert not (lab.cwd / "made").exists() and not await anyio.Path(unread.session_file).exists()
    assert await anyio.Path(request.session_file).read_bytes() == saved
    assert (requests_for(lab, request.prompt), requests_for(lab, "Unread.")) == ([0], [])


async def test_an_agent_stays_for_as_long_as_its_command_runs(hasty, monkeypatch):
    lab, request = hasty, hasty.request(bash("touch began; until [ -e go ]; do sleep 0.05; done; touch ended"))
    monkeypatch.setattr(blockage, "PATIENCE_SECONDS", 0.5)

    async with lab.lease() as host, host.session(request, Requester(run_id="run")) as neighbour:
        await lab.follow(neighbour, until=lambda event: isinstance(event, ToolStarted))
        await lab.until((lab.cwd / "began").exists)
        async with blocked(lab, "exec"):
            await lab.until(lambda: neighbour.ended.is_set() or any(each.seconds > 1 for each in host.holdups("run")))
            assert not neighbour.ended.is_set()
            lab.write(lab.cwd / "go", "")
            with pytest.raises(HostBlocked):
                await lab.follow(neighbour)
            assert (lab.cwd / "ended").exists()


async def test_a_run_keeps_the_host_that_it_pinned_and_no_other(hasty):
    lab = hasty
    catalog = PiCatalog(lab.pool, str(lab.cwd), lab.env, None, [])
    catalog.pin = Pin(replace(lab.project, pin_id="pin"), RUN)

    async with AsyncExitStack() as run:
        catalog.pin_for(RUN, run, has_functions=False)
        async with catalog.host() as first, blocked(lab, "wait"):
            await lab.until(lambda: first.is_blocked)
            async with catalog.host() as further:
                assert further is not first

        assert [each.host for each in lab.pool._pooled if each.leases] == [first]


async def test_a_host_that_is_slow_to_load_an_extension_keeps_its_work(hasty):
    lab = hasty
    slow = "import { existsSync } from 'node:fs'; while (!existsSync('free')); export default () => {}"
    extension = lab.write(lab.cwd / "slow.ts", slow)
    load = LoadRegistry(replace(lab.project, extensions=[str(extension)]))

    async with lab.lease() as host, host.session(lab.request(bash("echo hi"))) as neighbour:
        await lab.follow(neighbour, until=is_gate("turn"))
        async with host.exchange(load, Requester("a launch", "run")) as loading:
            [holdup] = await lab.until(lambda: [each for each in host.holdups("run") if each.seconds > 1])
            assert holdup.cause == f"the extension {extension}, in a launch" and not host.is_blocked
            lab.write(lab.cwd / "free", "")
            assert isinstance(await loading.receive(), RegistrySnapshot)
        neighbour.send(Proceed())

        assert (await lab.follow(neighbour)).value.strip() == "hi"


async def test_a_host_that_is_blocked_for_nobody_loses_its_work_and_is_killed(hasty, monkeypatch):
    lab = hasty
    process = psutil.Process(int((await lab.ask(bash("echo $PPID"))).value))
    process.suspend()

    async with lab.lease() as host:
        with pytest.raises(HostLost, match="blocked by a signal"):
            await lab.ask("Hello.")
        assert (await lab.ask("Hello.")).value == "echo:Hello."
        monkeypatch.setattr(blockage, "PATIENCE_SECONDS", 1)
        await lab.until(lambda: not host.usable)


@pytest.mark.parametrize(
    ("samples", "is_blocked"),
    [
        ([(RunningCode(1), "running", 1)] * 3, True),
        ([(RunningCode(number), "running", 1) for number in range(1, 60)], False),
        ([(RunningCode(0), "running", 1)] * 3, True),
        ([(RunningCode(0, requests_read=count), "running", 1) for count in range(60)], False),
        ([(RunningCode(1), "running", 0.01)] * 240, False),
        ([(RunningCode(1), "disk-sleep", 1)] * 29, False),
        ([(RunningCode(1, is_loading=True), "running", 1)] * 30, True),
    ],
    ids=[
        "one's tool",
        "the work of many",
        "nobody's code",
        "a backlog",
        "short of processors",
        "swapping",
        "loading for ever",
    ],
)
def test_a_host_that_is_only_slow_is_not_blocked(samples, is_blocked):
    seen = Blockage()
    for sample in samples:
        seen.record(*sample)

    assert seen.is_certain == is_blocked

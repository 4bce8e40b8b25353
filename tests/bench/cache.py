"""What fan-outs and forks cost. The provider is a mock of Anthropic's published caching rules and prices."""

import time
from statistics import median

from tests.bench.measures import at_most, show
from tests.support.apis.anthropic import Anthropic
from tests.support.apis.server import CHARACTERS_PER_TOKEN, ApiServer
from tests.support.world import scratch_world

FIRST_TOKEN_SECONDS = 1
RULES = "Keep each function short, and test it well.\n" * (40_000 // 44)
CODE = "def add(first, second): return first + second\n" * (100_000 * CHARACTERS_PER_TOKEN // 47)

AGENTS = """const work = (n) =>
    args.inWorktrees ? withWorktree(`w${n}`, () => agent(`Task ${n}.`)) : agent(`Task ${n}.`);
const numbers = [...Array(8).keys()];
if (args.atOnce) await Promise.all(numbers.map(work));
else for (const n of numbers) await work(n);"""

READERS = """await Promise.all([...Array(16).keys()].map((n) =>
    withWorktree(`w${n}`, () => agent(`Task ${n}.\\n${args.code}\\n@result {"result": "Done."}`))));"""

FORKS = """const reader = agent.create({ name: "reader" });
await reader.send(`Read this.\\n${args.code}\\n@result {"result": "Done."}`);
await Promise.all([...Array(16).keys()].map((n) =>
    withWorktree(`w${n}`, () => reader.fork({ name: `fork${n}` }).send(`@anew\\nTask ${n}.`, args.options))));"""


def measure(world, script, *, cache=True, **args):
    """Run on an empty cache. Return the cost, and the seconds from the first request to the last response."""
    api, responses = Anthropic(), []
    if not cache:  # No agent waits for a cache that has no price.
        api.prices = (("input", 3), ("output", 15), ("cacheRead", 0), ("cacheWrite", 0))
    with ApiServer(api) as server:
        server.before_response = lambda _: time.sleep(FIRST_TOKEN_SECONDS) or responses.append(time.monotonic())
        server.install(world)
        world.result(run := world.launch(script, args=args, concurrency=16))
    return world.status(run).usage.cost_usd, max(responses) - server.requests[0].arrived


def medians(world, **options):
    return map(median, zip(*(measure(world, AGENTS, atOnce=True, **options) for _ in range(5)), strict=True))


def fan_out(world, place, *, in_worktrees):
    cost, seconds = medians(world, inWorktrees=in_worktrees)
    _, unheld = medians(world, inWorktrees=in_worktrees, cache=False)
    in_sequence, _ = measure(world, AGENTS, inWorktrees=in_worktrees, atOnce=False)
    extra = (seconds - unheld) / FIRST_TOKEN_SECONDS
    return [
        (
            f"8 agents at once {place}",
            f"${cost:.3f}",
            f"${in_sequence:.3f} in sequence",
            *at_most(cost / in_sequence, 1.25),
        ),
        ("Their wait", f"{seconds:.2f} s", f"{unheld:.2f} s with none held", *at_most(extra, 1, "first tokens")),
    ]


def forks(world):
    readers, _ = measure(world, READERS, code=CODE)
    alike, _ = measure(world, FORKS, code=CODE, options={})
    typed, _ = measure(world, FORKS, code=CODE, options={"outputSchema": {"type": "string", "minLength": 1}})
    baseline = f"${readers:.3f} for 16 readers"
    return [
        ("A reader of 100,000 tokens and 16 forks", f"${alike:.3f}", baseline, *at_most(alike / readers, 0.2)),
        ("The forks with another outputSchema", f"${typed:.3f}", baseline, f"{typed / readers:.2f} x", "", ""),
    ]


def report(runtime):
    with scratch_world(runtime) as world:
        world.write("AGENTS.md", RULES)
        world.commit("Add rules")
        world.value(AGENTS, args={"inWorktrees": True, "atOnce": True})  # Start the host.
        rows = fan_out(world, "in one folder", in_worktrees=False) + fan_out(world, "in 8 worktrees", in_worktrees=True)
        show([*rows, *forks(world)])
    print(f"The costs come from a mock of Anthropic's published rules, with {FIRST_TOKEN_SECONDS} s to a first token.")

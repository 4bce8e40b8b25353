"""What people are shown of the prompt cache, on a mock of Anthropic's caching rules."""

import json
import re

from tests.support.apis.anthropic import Anthropic
from tests.support.scripts import READ_AND_FORK


def test_new_input_counts_though_it_is_written_to_the_cache_and_forks_read_it_from_there(world, serve):
    serve(Anthropic())

    done = world.ctl("run", world.write("forks.js", READ_AND_FORK), "--budget", '{"tokens": {"hard": 10000}}')

    assert done.returncode == 0, done.stderr
    [run] = json.loads(world.output("list", "--json"))
    status = world.status(run["runId"])
    reader, *forks = (each.accounting for each in status.agents)
    assert reader.cache_write > 90_000 and status.usage.tokens == sum(each.tokens for each in [reader, *forks]) < 1000
    assert [each.cache_read >= reader.cache_write and each.cache_write < 500 for each in forks] == [True] * 3

    read, written = sum(each.cache_read for each in forks), sum(each.cache_write for each in [reader, *forks])
    tokens, cache = f"{status.usage.tokens + written:,} tokens", f"{read:,} read, {written:,} written, 74% hit rate"
    shown = world.output("status", run["runId"])
    assert tokens in shown and f"Cache   {cache}" in shown and "%), not counting the cache" in shown
    assert re.search(rf"Completed after .*, {tokens}, \S+ \(cache: {cache}\)", done.stderr)
    for text in shown, done.stderr, world.output("inspect"):
        assert f"{reader.tokens + reader.cache_write:,} tokens" in text
    assert f"cache {cache}" in world.output("watch", run["runId"], "--once")

    retry, _ = world.retried(run["runId"], rerun=["a"])
    [own] = (each.accounting for each in world.status(retry).agents if not each.reused_from and each.title == "a #1")
    assert world.status(retry).usage.cache.read == read + own.cache_read
    assert json.loads(world.output("list", "--json"))[0]["usage"]["cache"]["read"] == own.cache_read


def test_a_run_that_used_no_cache_says_nothing_of_one(world):
    done = world.ctl("run", world.write("plain.js", "return agent('Hello')"))

    [run] = json.loads(world.output("list", "--json"))
    assert "110 tokens" in done.stderr and "cache" not in run["usage"]
    assert not re.search("cache[: ]", done.stderr + world.output("status", run["runId"]), re.IGNORECASE)

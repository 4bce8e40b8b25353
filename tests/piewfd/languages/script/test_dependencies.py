"""A call reports the outcomes that its code has awaited, through whatever promise."""

import pytest

from piewfd.engine.program import Call, Racing, Value
from tests.support.paper import deliver


def dependencies(played):
    """The subjects of all that each call depends on, directly or not, by its own subject."""
    calls = {call.number: call for call in played.calls}
    groups = [group for call in played.calls for group in call.groups]

    def subjects(names):
        outcomes = [calls[name] for name in names if name > 0]
        further = [*(call.after for call in outcomes), *(groups[-name - 1] for name in names if name < 0)]
        return {call.subject for call in outcomes}.union(*map(subjects, further))

    return {call.subject: "".join(sorted(subjects(call.after))) for call in played.calls}


WAYS_TO_WAIT = {
    "await": ("await agent('a'); await agent('b'); await last()", "ab"),
    "no await": ("const a = agent('a'); await agent('b'); await last(); await a", "b"),
    "then": ("agent('a'); await agent('b').then(() => agent('c')).then(last)", "bc"),
    "then, past a link with no callback": ("agent('a'); await agent('b').catch(() => {}).then().then(last)", "b"),
    "then, from code that has waited": ("const a = agent('a'); await agent('b'); await a.then(last)", "ab"),
    "catch": ("agent('a'); await agent('!').catch(last)", "!"),
    "finally": ("agent('a'); await agent('b').finally(last)", "b"),
    "all": ("agent('a'); await Promise.all([agent('b'), 1, agent('c')]); await last()", "bc"),
    "all, failing": ("await Promise.all([agent('a'), agent('!'), agent('b')]).catch(last)", "!a"),
    "allSettled": ("agent('a'); await Promise.allSettled([agent('!'), agent('b')]); await last()", "!b"),
    "race": ("const [a, b] = [agent('a'), agent('b')]; await Promise.race([b, a]); await last()", "a"),
    "any": ("await Promise.any([agent('!'), agent('a'), agent('b')]); await last()", "!a"),
    "withResolvers": (
        """const { promise, resolve } = Promise.withResolvers();
        agent('a'); agent('b').then(resolve); await promise; await last()""",
        "b",
    ),
    "new Promise": ("agent('a'); await new Promise((resolve) => agent('b').then(resolve)); await last()", "b"),
    "thenable": ("agent('a'); await { then: (resolve) => agent('b').then(resolve) }; await last()", "b"),
    "async function": ("agent('a'); await (async () => { await agent('b'); agent('c') })(); await last()", "b"),
    "async generator": (
        """async function* answers() { yield await agent('b'); yield agent('c') }
        agent('a'); for await (const _ of answers()); await last()""",
        "bc",
    ),
    "async generator, left early": (
        """async function* answers() { yield agent('a'); yield agent('b') }
        const each = answers(), first = each.next(); each.next(); await first; await last()""",
        "a",
    ),
    "settled call": ("const a = agent('a'); agent('b'); await agent('c'); await a; await last()", "ac"),
    "settled async function": (
        "const a = (async () => { await agent('a') })(); agent('b'); await agent('c'); await a; await last()",
        "ac",
    ),
    "settled withResolvers": (
        """const { promise, resolve } = Promise.withResolvers();
        agent('a').then(resolve); agent('b'); await agent('c'); await promise; await last()""",
        "ac",
    ),
    "settled new Promise": (
        """const a = new Promise((resolve) => agent('a').then(resolve));
        agent('b'); await agent('c'); await a; await last()""",
        "ac",
    ),
    "plain value": ("agent('a'); await agent('b'); await null; await Promise.resolve(); await last()", "b"),
}


@pytest.mark.parametrize(("body", "awaited"), WAYS_TO_WAIT.values(), ids=WAYS_TO_WAIT)
async def test_a_call_depends_on_what_its_code_has_waited_for_and_on_nothing_else(play, body, awaited):
    played = await play(f"const last = () => agent('last'); {body}")

    assert (dependencies(played)["last"], played.value) == (awaited, None)


async def test_a_branch_depends_on_a_shared_promise_and_not_on_its_neighbour(play):
    played = await play("""
        const shared = agent("s");
        await parallel("p", {
            waits: async () => { await shared; await agent("a"); },
            alone: async () => { await agent("b"); await agent("c"); },
        });
        await agent("z");
    """)

    assert dependencies(played) == {"s": "", "b": "", "a": "s", "c": "b", "z": "abcs"}


async def test_two_that_wait_for_one_promise_learn_nothing_of_each_other(play):
    played = await play("""
        const own = [agent("a"), agent("b")], shared = agent("s");
        await Promise.all(own.map(async (first, n) => { await first; await shared; await agent(`${n}`); }));
    """)

    assert dependencies(played) == {"a": "", "b": "", "s": "", "0": "as", "1": "bs"}


async def test_a_set_that_many_calls_share_is_not_listed_for_each(play):
    played = await play("""
        const wave = (name) => Promise.all(Array.from({ length: 100 }, (_, n) => agent(name + n)));
        await wave("first");
        await wave("second");
    """)

    first, second = played.calls[:100], played.calls[100:]
    found = dependencies(played)
    assert {found[call.subject] for call in second} == {"".join(sorted(call.subject for call in first))}
    assert sum(len(names) for call in second for names in (call.after, *call.groups)) < 400


@pytest.mark.parametrize("first_of", ["race", "any"])
async def test_a_script_is_racing_until_its_last_race_is_decided(workers, first_of):
    source = f"await Promise.all([1, 2].map(() => Promise.{first_of}([agent('a'), agent('b')]))); await agent('c')"
    async with workers.open(source, b"null") as program:
        assert [each for each in await program.start() if not isinstance(each, Call)] == [Racing(True)]
        assert await deliver(program, 1, Value(b"1")) == []
        assert [each for each in await deliver(program, 4, Value(b"1")) if not isinstance(each, Call)] == [
            Racing(False)
        ]

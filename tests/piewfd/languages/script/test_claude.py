"""The array forms, and the rest of Claude Code's dialect, as far as the sandbox alone decides them."""

import pytest

from piewf_protocol.budget import BudgetSnapshot
from piewfd.engine.program import Call, Nulled, Returned, Value
from tests.support.paper import deliver

META = "export const meta = {name: 'audit', description: 'Audits', phases: [{title: 'Find'}, {title: 'Check'}]}\n"


def nulls(played):
    return [(each.failure.code, each.failed_at) for each in played.said if isinstance(each, Nulled)]


async def test_an_array_of_tasks_gives_an_array_with_null_for_each_that_throws(play):
    played = await play("""
        return [await parallel([() => agent("a"), () => agent("!"), () => null.x, () => 4]), await parallel([])];
    """)

    assert played.value == [["a", None, None, 4], []]
    assert nulls(played) == [("SCRIPT_ERROR", None), ("AGENT_FAILED", "path/2")]


async def test_each_item_goes_through_the_stages_at_its_own_pace(play):
    played = await play("""
        return pipeline(["slow", "quick"],
          async (previous, item, index) => (item === "slow" && (await agent("wait")), agent(`${previous} ${index}`)),
          (previous, item, index) => agent(`${previous}, ${item}, ${index}`));
    """)

    assert played.value == ["slow 0, slow, 0", "quick 1, quick, 1"]
    assert [call.subject for call in played.calls][:4] == ["wait", "quick 1", "slow 0", "quick 1, quick, 1"]


async def test_a_throw_or_a_null_ends_an_item_and_undefined_does_not(play):
    played = await play("""
        return pipeline(["!", "none", "nothing", null],
          (item) => (item === "none" ? null : item === "nothing" ? undefined : agent(item)),
          (previous) => `after ${previous}`);
    """)

    assert played.value == [None, None, "after undefined", None]
    assert nulls(played) == [("AGENT_FAILED", "path/1")]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("parallel([agent('a')])", "task 1 must be a function: put `() =>` before the call"),
        ("pipeline([1], (x) => x, 'stage')", "stage 2 must be a function"),
        ("parallel(args)", "takes an array, or a name and tasks"),
        ("pipeline(args, (x) => x)", "items must be an array"),
        ("workflow(args)", "name, or its `scriptPath`, must be a string"),
    ],
)
async def test_a_misshapen_call_says_what_it_takes(play, call, words):
    assert words in (await play(f"return {call}")).failure.message


async def test_a_bare_agent_gives_null_only_in_claudes_dialect(play):
    script = META + "return [await agent('!'), await agent('fine', undefined)]"

    theirs = await play(script, dialect="claude")

    assert (theirs.value, nulls(theirs)) == ([None, "fine"], [("AGENT_FAILED", "path/1")])
    assert (await play(script)).failure.code == "AGENT_FAILED"


async def test_a_date_can_be_told_a_time_but_never_tells_the_present(play):
    played = await play(
        """
        const fails = (read) => { try { read(); } catch (error) { return error.message.split(" is not")[0]; } };
        const day = new Date(2026, 0, 2);
        return [day, structuredClone(day) instanceof Date, Date.parse("1970-01-01T00:00:01Z"), Date.UTC(1970, 0, 1),
          fails(() => Date.now()), fails(() => new Date()), fails(() => Date()), fails(() => new day.constructor()),
          fails(() => Math.random())];
        """,
        dialect="claude",
    )

    assert played.value[:4] == ["2026-01-02T00:00:00.000Z", True, 1000, 0]
    assert played.value[4:] == ["Date.now", "new Date()", "Date()", "new Date()", "Math.random"]


async def test_our_dialect_has_none_of_claudes_globals(play):
    script = META + "return [typeof Date, typeof budget, typeof console, typeof setTimeout, args]"

    assert (await play(script)).value == [*["undefined"] * 4, None]


async def test_anything_can_be_logged_and_missing_args_are_undefined(play):
    played = await play("log({a: 1}); console.warn('n', 2, new Error('bad')); return typeof args", dialect="claude")

    assert [each.message for each in played.said[:-1]] == ['{"a":1}', "n 2 bad"]
    assert played.value == "undefined"


async def test_a_timer_is_an_operation_that_holds_up_nothing(play):
    played = await play(
        """
        const heard = [];
        clearTimeout(setTimeout(() => heard.push("cleared"), 1));
        await new Promise((resolve) => setTimeout(resolve, 250));
        setTimeout(() => heard.push("late"), 3_600_000);
        return heard;
        """,
        dialect="claude",
    )

    assert played.value == []
    assert [(call.kind, call.options["ms"]) for call in played.calls] == [("wait", 1), ("wait", 250), ("wait", 3600000)]


async def test_the_budget_reads_what_came_with_each_outcome(workers):
    script = """
        const read = () => [budget.total, budget.spent(), `${budget.remaining()}`];
        return [read(), (await agent("a"), read()), (await agent("b"), read())];
    """
    async with workers.open(script, b"null", dialect="claude", budget=BudgetSnapshot(None, 0)) as program:
        await program.start()
        await deliver(program, 1, Value(b"1"), BudgetSnapshot(100, 30))

        assert await deliver(program, 2, Value(b"1"), BudgetSnapshot(100, 90)) == [
            Returned([[None, 0, "Infinity"], [100, 30, "70"], [100, 120, "0"]])
        ]


async def test_an_isolated_agent_has_a_worktree_that_is_named_for_its_prompt(play):
    async def worktrees(prompts):
        played = await play(f"await parallel({prompts}.map((p) => () => agent(p, {{isolation: 'worktree'}})))")
        return [call.scope[-1].name for call in played.said if isinstance(call, Call) and call.kind == "agent"]

    a, b, again = await worktrees(["a", "b", "a"])

    assert (a != b, again) == (True, f"{a}-2")
    assert await worktrees(["b"]) == [b]


@pytest.mark.parametrize(
    ("body", "dialect"),
    [
        ("await parallel(tasks)", "claude"),
        ("await parallel([])", "claude"),
        ("await pipeline(items, stage)", "claude"),
        ("await pipeline(items, first, (x) => x)", "claude"),
        ("await agent('a', {schema, ...rest})", "claude"),
        ("await agent('a', {agentType: 'Explore'})", "claude"),
        ("await agent('a', {effort: 'low'})", "claude"),
        ("await agent('a', {isolation: 'worktree'})", "claude"),
        ("await workflow('other')", "claude"),
        ("budget.spent()", "claude"),
        ("await agent('a', {label: 'x', phase: 'y', model: 'sonnet'})", "pi"),
        ("await parallel('all', {a: () => agent('a', {outputSchema: {}})})", "pi"),
        ("await pipeline(name, items, stages)", "pi"),
        ("const budget = 5, workflow = () => budget; workflow()", "pi"),
        ("budget = 5; return budget", "pi"),
    ],
)
async def test_a_meta_and_one_of_claudes_forms_make_the_dialect(workers, body, dialect):
    assert (await workers.outline(META + body)).dialect == dialect
    assert (await workers.outline(body, lives_with_claude=True)).dialect == "pi"
    assert (await workers.outline(META + body, lives_with_claude=True)).dialect == "claude"
    assert (await workers.outline(META + body, "pi", lives_with_claude=True)).dialect == "pi"


async def test_the_meta_plans_the_phases_only_in_claudes_dialect(workers):
    script = "\ufeff// A comment.\r\n" + META + "phase('Report'); phase('Check'); Date.now(); new Date(0)"

    theirs, ours = await workers.outline(script, "claude"), await workers.outline(script)

    assert (theirs.header.name, theirs.phases) == ("audit", ["Find", "Check", "Report"])
    assert [each.message.split(" is not")[0] for each in theirs.warnings] == ["Date.now"]
    assert (ours.header.name, ours.phases) == (None, ["Report", "Check"])

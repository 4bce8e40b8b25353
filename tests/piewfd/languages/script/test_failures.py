import pytest

from piewf_protocol.errors import Failure
from piewfd.engine.program import Threw
from piewfd.languages.script.analysis.names import ALTERNATIVES


async def test_a_fault_is_an_ordinary_error(play):
    played = await play("return agent('!').catch((e) => [e instanceof Error, e.code, e.message, e.failedAt])")
    assert played.value == [True, "AGENT_FAILED", "the agent failed", "path/1"]


async def test_an_uncaught_fault_names_the_line_of_its_call_while_others_are_open(play):
    played = await play("const review = () =>\n  agent('!');\nawait Promise.all([review(), shell('slow')]);")
    assert played.said[-1] == Threw(Failure("AGENT_FAILED", "the agent failed", 2), "path/1")


@pytest.mark.parametrize(
    ("statement", "code", "message"),
    [
        ("throw new Error('no luck')", "SCRIPT_ERROR", "no luck"),
        ("throw 'no luck'", "SCRIPT_ERROR", "no luck"),
        ("throw null", "SCRIPT_ERROR", "null"),
        ("throw { why: 1 }", "SCRIPT_ERROR", '{"why":1}'),
        ("throw { get message() { throw 1 } }", "SCRIPT_ERROR", "The script threw a value that cannot be shown."),
        ("JSON.parse('')", "SCRIPT_ERROR", "SyntaxError: Unexpected end of JSON input"),
        ("missing()", "SCRIPT_ERROR", "ReferenceError: missing is not defined"),
        ("throw Object.assign(new Error('m'), { code: 'ENOENT' })", "SCRIPT_ERROR", "m"),
        ("throw Object.assign(new Error('m'), { code: 'RESULT_INVALID' })", "RESULT_INVALID", "m"),
    ],
)
async def test_a_scripts_own_throw_has_its_line(play, statement, code, message):
    played = await play(f"await parallel('p', {{ a: async () => {{\nawait shell('x');\n{statement};\n}} }})")
    assert played.said[-1] == Threw(Failure(code, message, 3))


async def test_a_promise_that_cannot_settle_fails_once_nothing_is_open(play):
    played = await play("shell('x'); await new Promise(() => {})")
    assert played.failure.code == "SCRIPT_ERROR"
    assert "never settle" in played.failure.message


@pytest.mark.parametrize(
    "careless",
    [
        "agent('!')",
        "agent('!').then(() => 1).finally(() => 2)",
        "['!'].forEach(async (text) => { await agent(text) })",
        "async function go() { return agent('!') }; go()",
        "({ async go() { await agent('!') } }).go()",
        "Promise.all([agent('!')])",
        "Promise.resolve(agent('!'))",
        "new Promise((_, reject) => agent('!').catch(reject))",
        "parallel('p', { a: () => agent('!') })",
        "(async function* () { await agent('!') })().next()",
        "await new Promise(async (resolve) => resolve(await agent('!')))",
    ],
)
async def test_a_failure_that_nobody_handles_fails_the_run(play, careless):
    played = await play(f"{careless}; return 'fine'")
    assert played.said[-1] == Threw(Failure("AGENT_FAILED", "the agent failed", 1), "path/1")


async def test_so_does_any_other_lost_rejection(play):
    assert (await play("Promise.reject(new Error('lost')); return 1")).failure == Failure("SCRIPT_ERROR", "lost", 1)


@pytest.mark.parametrize(
    "careful",
    [
        "const early = agent('!'); await shell('x'); try { await early } catch {}",
        "await Promise.race([shell('x'), agent('!')])",
        "await Promise.any([agent('!'), shell('x')])",
        "await Promise.allSettled([agent('!'), (async () => agent('!'))()])",
        "await Promise.all([agent('!'), agent('!')]).catch(() => {})",
        "try { for await (const _ of [agent('!')]); } catch {}",
        "try { for await (const _ of (async function* () { yield* [agent('!')] })()); } catch {}",
        "try { await Array.fromAsync([agent('!')]) } catch {}",
        "try { await using _ = { async [Symbol.asyncDispose]() { await agent('!') } } } catch {}",
        "class Mine extends Promise {}; try { await Mine.resolve(agent('!')) } catch {}",
    ],
)
async def test_a_failure_that_is_handled_however_late_does_not(play, careful):
    assert (await play(f"{careful}; return 'fine'")).value == "fine"


async def test_what_could_differ_on_replay_is_undefined(play):
    makers = ["(() => {})", "(async () => {})", "(function* () {})", "(async function* () {})"]
    absent = [*ALTERNATIVES, *(f"{maker}.constructor" for maker in makers), "console?.log(1)", "Math.random?.()"]
    played = await play(f"return [{', '.join(f'typeof {name}' for name in absent)}]")
    assert played.value == ["undefined"] * len(absent)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        ("console.log(1)", "log(message)"),
        ("Date.now()", 'shell("date")'),
        ("new Date", 'shell("date")'),
        ("new Intl.Collator()", "localeCompare"),
        ("await new Promise((wake) => setTimeout(wake, 1))", "sleep"),
        ("Math.floor(Math.random())", "seed"),
        ("require('fs')", "shell()"),
    ],
)
async def test_using_it_says_what_to_use_instead(play, use, advice):
    failure = (await play(f"const a = 1\n{use}")).failure
    assert (failure.code, failure.line) == ("SCRIPT_ERROR", 2)
    assert advice in failure.message


async def test_a_script_may_supply_such_a_name_itself(play):
    played = await play("""
        const console = { log: (text) => text };
        globalThis.Date = { now: () => 2 };
        Math.random = () => 3;
        return [console.log(1), Date.now(), Math.random()];
    """)
    assert played.value == [1, 2, 3]


async def test_one_script_leaves_no_trace_for_the_next(play):
    await play("globalThis.trace = Array.prototype.trace = 1")
    assert (await play("return [typeof trace, typeof [].trace]")).value == ["undefined", "undefined"]

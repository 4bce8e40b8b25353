import pytest

from piewf_protocol.errors import Failure
from piewfd.engine.program import LiteralCall
from piewfd.languages.script.messages import Outline


async def test_an_outline_tells_of_a_script_without_running_it(workers):
    outline = await workers.outline("""for (;;);
        phase("plan"); phase(args.phase); phase(`build`); phase("plan");
        await agent(args.task, { model: "fast", label: args.label });
        const run = shell;
        await withWorktree("w", () => shell("make"));
    """)
    assert outline == Outline(
        kinds=frozenset({"agent", "shell", "worktree", "commit"}),
        calls=[
            LiteralCall("agent", 3, {"model": "fast"}, False, computed=["label"]),
            LiteralCall("shell", 5, {}, True),
        ],
        phases=["plan", "build"],
        problems=[],
        dialect="pi",
    )


@pytest.mark.parametrize(
    ("source", "free"),
    [
        ("const tools = { ask }", True),
        ("{ const ask = 1 } ask", True),
        ("function f(ask) {} ask", True),
        ("(function ask() {}); ask", True),
        ("const { a = ask, [ask]: b } = args", True),
        ("for (const ask of []); ask", True),
        ("ask(); function ask() {}", False),
        ("{ var ask } ask()", False),
        ("for (var ask in {}); ask()", False),
        ("const { a: [, ...ask] = [] } = args; ask()", False),
        ("const { ask } = args; ask()", False),
        ("try {} catch (ask) { ask() }", False),
        ("[].map(ask => ask()); (({ ask = 1 }) => ask())", False),
        ("class ask { m() { ask() } }", False),
        ("args.ask('ask()', { ask: 1 }); ask: for (;;) break ask // ask()", False),
    ],
)
async def test_only_a_name_that_the_script_has_not_taken_is_a_primitive(workers, source, free):
    outline = await workers.outline(source)
    assert (outline.kinds, outline.problems) == ({"ask"} if free else set(), [])


@pytest.mark.parametrize(
    "options",
    [
        r"""{ a: 'it\'s\n\x41\u0042\u{1F98A}\ud83e\udd8a\ud83e\0\101\q', "b c": `x\``, 7: "" }""",
        "{ a: `é\\\nè\n` }",
        "{ a: [1e3, -0.5, 0x1F, 0b11, 1_000, 5., 1e21], b: { c: [true, null, (false)], /* why */ await: {} }, }",
        "{ a: 1, a: 2 }",
    ],
)
async def test_literal_options_are_those_that_the_call_will_have(workers, options):
    source = f"await (agent('x', {options}))"
    (told,) = (await workers.outline(source)).calls
    (made,) = (await workers.play(source)).calls
    assert told.complete
    assert repr(sorted(told.options.items())) == repr(sorted(made.options.items()))


@pytest.mark.parametrize(
    ("arguments", "known", "computed"),
    [
        ("'x', { a: 1, ...args, b: 2 }", {"b": 2}, []),
        ("'x', { a: 1, [args]: 0, b: 2 }", {"b": 2}, []),
        ("'x', { a: 1, b: 2, a: args }", {"b": 2}, ["a"]),
        (
            "'x', { a: [1, args], b: 2, c: { ...args }, d: [, 1], e: `${1}`, f() {}, args, g: 1e999 }",
            {"b": 2},
            ["a", "c", "d", "e", "f", "args", "g"],
        ),
        ("'x', args", {}, []),
        ("...args", {}, []),
    ],
)
async def test_an_option_that_could_turn_out_otherwise_is_left_out(workers, arguments, known, computed):
    expected = LiteralCall("agent", 1, known, False, computed=computed)
    assert (await workers.outline(f"agent({arguments})")).calls == [expected]


@pytest.mark.parametrize(
    "misuse",
    [
        "agent()",
        "agent('x', 'fast')",
        "shell('ls', {}, 1)",
        "shell(42)",
        "shell(['ls', args])",
        "withWorktree(` `, () => 1)",
        "withWorktree('w')",
        "withWorktree('w', 'make')",
        "checkpoint({ prompt: 'p', context: args })",
        "ask({ name: '', prompt: 'p' })",
        "parallel({ a: () => 1 })",
        "pipeline('p', [args], {})",
        "conversation('c')",
        "let __piewf",
    ],
)
async def test_literal_misuse_is_a_problem_at_its_line(workers, misuse):
    (problem,) = (await workers.outline(f"if (false) {{\n{misuse} }}")).problems
    assert (problem.code, problem.line) == ("INVALID_METADATA", 2)


@pytest.mark.parametrize(
    "hazard",
    [
        "parallel('p', { a() {}, 'é': 1 })",
        "parallel('p', { ...{}, a: `${args}` })",
        "pipeline('p', { a: 1 }, { first: [args] })",
        "pipeline('p', { a: 1 }, { /* none */ })",
        "prompt('{a} {{b}} {é} {a}', {})",
        "prompt(`{a}`, { a: 1, args })",
        "prompt('{{a}}', { ...{}, a: 1 })",
        "prompt('{a}')",
        "console.log(1)",
        "[1].map(console.log)",
        "new Date",
        "Math.floor(Math.random())",
    ],
)
async def test_an_error_that_could_be_caught_is_a_warning_in_the_same_words(workers, hazard):
    source = f"\nawait {hazard}"
    outline = await workers.outline(source)
    failure = (await workers.play(source)).failure
    assert outline.problems == []
    assert outline.warnings == [Failure(failure.code, failure.message.removeprefix("ReferenceError: "), 2)]


@pytest.mark.parametrize(
    "source",
    [
        "parallel('p', { a() {}, b: args.f, args }); parallel('p', { a: 1, ...args })",
        "pipeline('p', { a: 1 }, { ...args })",
        "prompt('{a} {b}', { ...args, b: 1 }); prompt(args, { a: 1 }); prompt('{a}', args); prompt(...args)",
        "const prompt = (text) => text, console = { log }; console.log(prompt('{a}'))",
        "return [typeof Date, typeof (fetch), typeof Math.random, Math.max(1), args.process, { Date: 1 }]",
        "Math.random = () => 4; Math.random()",
    ],
)
async def test_what_may_well_work_earns_no_warning(workers, source):
    outline = await workers.outline(source)
    assert (outline.problems, outline.warnings) == ([], [])


@pytest.mark.parametrize(
    ("source", "refused"),
    [
        ("await import('fs')", True),
        ("const load = () => import(args); await load()", True),
        ("try { log('x') } catch { await import('fs') }", True),
        ("try { if (args) await import('fs') } catch {}", False),
        ("await import('fs').catch(() => null)", False),
        ("const load = async () => await import('fs'); try { await load() } catch {}", False),
    ],
)
async def test_an_import_is_refused_unless_its_failure_may_be_caught(workers, source, refused):
    outline = await workers.outline(f"\n{source}")
    (found,) = outline.problems + outline.warnings
    assert (found.code, found.line, bool(outline.problems)) == ("INVALID_SYNTAX", 2, refused)


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        ("{ tools: ['!*', args, `nope`, ...args, 1] }", ["!*", "nope"]),
        ("{ tools: ['read'] }", []),
        ("{ tools: [args, 'nope'], ...args }", []),
        ("{ tools: args }", []),
    ],
)
async def test_the_literal_part_of_a_list_of_tools_is_told(workers, options, tools):
    (call,) = (await workers.outline(f"agent('x', {options})")).calls
    assert call.tools == tools


async def test_what_is_computed_is_not_judged(workers):
    outline = await workers.outline("""
        shell(...args); withWorktree(args.name, args.f); parallel(args.name, args.tasks);
        checkpoint({ ...args }); checkpoint({ name: args.name }); ask(args);
    """)
    assert outline.problems == []


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (" \n", None, "empty"),
        ("let a;\nlet a;", 2, "redefinition"),
        ("if (args) {\n  log('x');\n\n", 2, "unmatched bracket"),
        ("1;\n/(/.test('');\n2;", 2, "regular expression"),
        ("log('x');\nimport fs from 'fs';", 2, "cannot import"),
        ("log('x');\nexport const meta = {};", 2, "cannot import or export"),
        ("export const meta = {}, more = 1;", 1, "cannot import or export"),
        ("log('x') }); (async function () {", 1, "Unexpected"),
        ("log('x') }, async more() {", 1, "Unexpected"),
        ("log('x') }\nfunction more() {", 2, "xpect"),
        ("let n = 1;\nawait n++\n(n)", 3, "semicolons"),
        pytest.param("[" * 100_000, None, "too deeply", id="deep"),
    ],
)
async def test_a_script_that_cannot_be_read_is_refused_and_never_runs(workers, source, line, words):
    (problem,) = (await workers.outline(source)).problems
    assert problem == Failure("INVALID_SYNTAX", problem.message, line)
    assert words in problem.message
    played = await workers.play(source)
    assert (len(played.said), played.failure) == (1, problem)


@pytest.mark.parametrize(
    "opening", ["\n\n", "\ufeff#!/usr/bin/env piewf\r\n\r\n", "/* é */ export const meta = {\n  at: never() }\n"]
)
async def test_what_precedes_a_script_moves_no_line(workers, opening):
    source = opening + "throw new Error(`a\r\nb\0`)"
    assert (await workers.outline(source)).problems == []
    assert (await workers.play(source)).failure == Failure("SCRIPT_ERROR", "a\nb\0", 3)


async def test_depth_is_no_blocker(workers):
    chain = " + ".join(["await shell('x')"] * 3000)
    nest = "[" * 3000 + "]" * 3000
    outline = await workers.outline(f"{chain}; agent('x', {{ nest: {nest} }})")
    assert (len(outline.calls), outline.calls[-1].complete, outline.problems) == (3001, False, [])

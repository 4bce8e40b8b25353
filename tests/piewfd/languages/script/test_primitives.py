import orjson
import pytest

from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.scope import Frame, scope_path
from piewfd.engine.program import Call, Entered, Left, Log, Phase, Racing, Returned, Value
from tests.support.paper import deliver


def story(played):
    def told(command):
        match command:
            case Entered(scope):
                return f"> {scope_path(scope)}"
            case Left(scope, failed):
                return f"{'x' if failed else '<'} {scope_path(scope)}"
            case Call():
                return f"{command.kind} in {scope_path(command.scope)}"
            case Log(message):
                return message

    return [told(command) for command in played.said[:-1]]


async def test_a_script_says_what_it_wants_and_waits(workers):
    source = """
        phase("plan");
        const plan = await agent(args.task, { label: "Planner", model: undefined });
        log(plan.title);
        return plan.steps.length;
    """
    async with workers.open(source, '{"task": "Plan ☕"}'.encode()) as program:
        call = Call(1, (), "agent", "Plan ☕", {"label": "Planner"}, after=[])
        assert await program.start() == [Phase("plan"), call]
        plan = Value('{\n"title": "Tea 🫖\\u0000", "steps": [1, 2]}'.encode())
        assert await deliver(program, 1, plan) == [Log("Tea 🫖\0"), Returned(2)]


async def test_the_order_of_outcomes_decides_a_race_and_the_loser_is_waited_for(workers):
    async with workers.open("return Promise.race([shell('slow'), shell('fast')])", b"null") as program:
        slow, fast, racing = await program.start()
        assert racing == Racing(True)
        assert await deliver(program, fast.number, Value(b'"hare"')) == [Racing(False)]
        assert await deliver(program, slow.number, Value(b'"tortoise"')) == [Returned("hare")]


async def test_parallel_enters_and_leaves_every_frame_before_the_script_goes_on(play):
    played = await play("""
        const results = await parallel("p", { a: () => agent("A"), b: () => 2 });
        log("after");
        return results;
    """)
    assert story(played) == ["> p", "> p/a", "agent in p/a", "> p/b", "< p/b", "< p/a", "< p", "after"]
    assert played.calls[0].scope == (Frame("parallel", "p"), Frame("branch", "a"))
    assert list(played.value.items()) == [("a", "A"), ("b", 2)]


async def test_frames_with_equal_scopes_are_told_apart_by_number(play):
    played = await play("""
        const fan = (task) => parallel("p", { a: task });
        await Promise.all([fan(async () => { await shell("slow"); await shell("slower") }), fan(() => shell("fast"))]);
        await shell("top");
    """)
    entered = [(command.frame, command.parent) for command in played.said if isinstance(command, Entered)]
    assert entered == [(1, 0), (2, 1), (3, 0), (4, 3)]
    assert {call.subject: call.frame for call in played.calls} == {"slow": 2, "fast": 4, "slower": 2, "top": 0}
    assert [command.frame for command in played.said if isinstance(command, Left)] == [4, 3, 2, 1]


async def test_parallel_waits_for_all_and_throws_the_first_failure_in_key_order(play):
    played = await play("""
        class Late extends Error {}
        return parallel("p", {
            a: async () => { await shell("1"); throw new Late() },
            b: () => { throw new Error("early") },
            c: async () => { await shell("2"); await shell("3") },
        }).catch((error) => error instanceof Late);
    """)
    assert played.value is True
    assert story(played)[-4:] == ["x p/a", "shell in p/c", "< p/c", "x p"]


async def test_a_pipeline_hands_each_item_from_stage_to_stage(play):
    played = await play("""
        return pipeline("line", { x: "1", y: "2" }, {
            tag: (n, ...more) => shell(n + more),
            twice: (text) => agent(text + text),
        });
    """)
    assert played.value == {"x": "11", "y": "22"}
    assert played.trail == [("1", "line/x/tag"), ("2", "line/y/tag"), ("11", "line/x/twice"), ("22", "line/y/twice")]
    assert [frame.kind for frame in played.calls[0].scope] == ["pipeline", "branch", "stage"]


async def test_any_text_may_be_a_key(play):
    keys = ["__proto__", "constructor", 'a/"b"']
    played = await play(
        """return parallel("p", Object.fromEntries(args.map((key) => [key, () => agent(key, { [key]: 1 })])))""", keys
    )
    assert played.value == {key: key for key in keys}
    assert [(call.scope[-1].name, call.options) for call in played.calls] == [(key, {key: 1}) for key in keys]


async def test_a_worktree_is_made_used_and_committed_inside_its_frame(play):
    played = await play(
        "return withWorktree(' fix ', async (tree) => [tree, Object.isFrozen(tree), await shell('make')])"
    )
    assert story(played) == ["> @fix", "worktree in @fix", "shell in @fix", "commit in @fix", "< @fix"]
    assert played.value == [{"path": "/trees/fix", "branch": "fix"}, True, "make"]


@pytest.mark.parametrize(
    ("name", "body", "kinds", "message"),
    [
        ("!worktree", "shell('x')", ["worktree"], "the worktree failed"),
        ("!commit", "1", ["worktree", "commit"], "the commit failed"),
        ("!commit", "{ throw new Error('mine') }", ["worktree", "commit"], "mine"),
    ],
)
async def test_a_worktree_fails_with_its_first_failure(play, name, body, kinds, message):
    played = await play(f"\nawait withWorktree('{name}', () => {body})")
    assert [call.kind for call in played.calls] == kinds
    assert (played.failure.message, played.failure.line) == (message, 2)
    assert story(played)[-1].startswith("x ")


async def test_questions_carry_their_wording_as_options(play):
    played = await play("""return [
        await checkpoint({ name: "ship", prompt: "Ship?", context: null }),
        await ask({ name: "colour", prompt: "Which?", choices: ["red"] }),
        await ask({ name: "why", prompt: "Why?" }),
    ]""")
    assert played.value == ["ship", "colour", "why"]
    assert [(call.kind, call.options) for call in played.calls] == [
        ("checkpoint", {"prompt": "Ship?", "context": None}),
        ("ask", {"prompt": "Which?", "choices": ["red"]}),
        ("ask", {"prompt": "Why?"}),
    ]


async def test_a_template_is_filled_once(play):
    played = await play("""return prompt("{{{a}}} {b} {not a name} {a}", { a: "{b}$&", b: { n: [1] } })""")
    assert played.value == '{{b}$&} {\n  "n": [\n    1\n  ]\n} {not a name} {b}$&'


@pytest.mark.parametrize(
    "misuse",
    [
        "agent(' ')",
        "agent(agent)",
        "agent('x', null)",
        "agent('x', { hook() {} })",
        "agent('x', { n: [NaN] })",
        "agent('x', { n: 1n })",
        "agent('x', { late: Promise.resolve() })",
        "agent('x', { set: new Set() })",
        "agent('x', ((o) => (o.o = o))({}))",
        "shell(['ls'])",
        "parallel('p', { a: 1 })",
        "parallel('p', new Map())",
        "parallel('', {})",
        "pipeline('p', {}, {})",
        "withWorktree('w')",
        "checkpoint({ name: 'n', context: 1 })",
        "checkpoint({ name: 'n', prompt: 'p', context: 1, more: 2 })",
        "ask({ prompt: 'p' })",
        "phase(1)",
        "log({})",
        "prompt('{a}', {})",
        "prompt('{toString}', {})",
        "prompt('', { a: 1 })",
        "prompt('{a}', { a: { b: undefined } })",
        "prompt('{a}', { get a() { return 1 } })",
        "prompt('{a}', { a: new (class {})() })",
    ],
)
async def test_misuse_is_refused_at_its_line_and_asks_for_nothing(play, misuse):
    played = await play(f"\nawait {misuse}")
    assert (played.failure.code, played.failure.line) == ("INVALID_METADATA", 2)
    assert len(played.said) == 1


@pytest.mark.parametrize("use", ["`${p}`", "'' + p", "JSON.stringify([p])", "{ p }"])
async def test_a_promise_does_not_pass_for_its_result(play, use):
    failure = (await play(f"const p = agent('x'); return {use}")).failure
    assert failure.code == "INVALID_METADATA"
    assert "await" in failure.message


async def test_a_log_line_is_cut_between_characters(play):
    played = await play("log('a'.repeat(5000)); log('a' + '🦊'.repeat(2000))")
    assert played.said[:2] == [Log("a" * 4096), Log("a" + "🦊" * 1023)]


async def test_all_that_leaves_is_fit_for_strict_json(play):
    played = await play(r"""
        const half = "🦊".slice(0, 1);
        const odd = { [half]: [half, "\\ud83e", "\\" + half, 2 ** 64, -(2 ** 63) - 4096, 1e21, 2 ** 53] };
        await parallel(half, { [half]: () => agent(half, odd) });
        return odd;
    """)
    odd = {"\ufffd": ["\ufffd", "\\ud83e", "\\\ufffd", 2.0**64, -(2.0**63) - 4096, 1e21, 2**53]}
    (call,) = played.calls
    assert (call.subject, call.scope[1].name) == ("\ufffd", "\ufffd")
    assert call.options == played.value == orjson.loads(orjson.dumps(played.value)) == odd


async def test_the_limit_on_a_value_counts_bytes_and_can_be_caught(play):
    played = await play(
        """
        const codeOf = (promise) => promise.then(() => "sent", (error) => error.code);
        const fits = "€".repeat(Math.floor((args - 2) / 3));
        const deep = JSON.parse("[".repeat(200) + "]".repeat(200));
        return Promise.all([agent(fits), agent(fits + "€"), agent("x", { deep })].map(codeOf));
        """,
        VALUE_LIMIT,
    )
    assert played.value == ["sent", "RPC_LIMIT_EXCEEDED", "RPC_LIMIT_EXCEEDED"]


@pytest.mark.parametrize(
    "result", ["[1n]", "((a) => (a[0] = a))([])", "JSON.parse('['.repeat(201) + ']'.repeat(201))", "'x'.repeat(11e6)"]
)
async def test_a_result_must_be_json_of_bounded_size(play, result):
    assert (await play(f"return {result}")).failure.code == "RPC_LIMIT_EXCEEDED"


async def test_a_result_is_what_json_stringify_makes_of_it(play):
    played = await play("const twice = [NaN]; return [{ toJSON: () => 1 }, twice, twice, { f() {} }, new Map()]")
    assert played.value == [1, [None], [None], {}, {}]


async def test_one_step_may_say_more_than_a_frame_holds(workers):
    source = "const text = 'x'.repeat(20000); for (let n = 0; n < 3500; n++) agent(text)"
    async with workers.open(source, b"null") as program:
        assert [call.number for call in await program.start()] == list(range(1, 3501))


async def test_patched_built_ins_leave_the_primitives_working(play):
    played = await play("""
        const broken = () => { throw new Error("patched") };
        const owners = [Object, Array, Array.prototype, String.prototype, Map.prototype, WeakSet.prototype, JSON,
                        Promise, Promise.prototype, RegExp.prototype, Reflect, Object.getPrototypeOf(broken)];
        const places = owners.flatMap((owner) => Object.entries(Object.getOwnPropertyDescriptors(owner))
            .filter(([key, { value }]) => typeof value === "function" && key !== "constructor")
            .filter(([key]) => key !== "concat") // the engine's template strings call it
            .map(([key]) => [owner, key]));
        for (const [owner, key] of places) owner[key] = broken;
        Object.prototype.extra = Object.prototype.toJSON = broken;
        Promise = Error = String = Map = null;
        const done = await pipeline("p", { a: 1 }, {
            one: (n) => withWorktree("w", () => agent(prompt("{n}", { n: [n] }), { tools: ["read"] })),
        });
        log(done.a);
        await ask({ name: "!", prompt: "p" });
    """)
    assert played.failure.message == "the ask failed"
    assert Call(2, played.calls[0].scope, "agent", "[\n  1\n]", {"tools": ["read"]}, frame=4, after=[1]) in played.said
    assert Log("[\n  1\n]") in played.said

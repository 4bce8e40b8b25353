"""A script makes the same calls, in the same order and scopes, and gives the same value, as it would in Node."""

import itertools
import json
import random
import subprocess
from pathlib import Path

import pytest

# `enter` bypasses the promise of `parallel`, whose number of jobs is no part of the language.
IN_TWO_SCOPES = """
const enter = (name, task) => { let result; parallel(name, { in: () => { result = task() } }); return result };
const gate = shell("gate");
const body = async () => {
%s
};
return Promise.all([enter("a", body), enter("b", body)]);
"""

# In these, each @ becomes a call of its own, and each # a list of statements.
WAITS = ["@", "null", "gate", "(() => @)()", "[@][0]", "{ then(go) { @; go() } }", "Promise.all([@, 1])"]
NESTS = [
    "await (async () => { # })();",
    "await (async function () { #; return @ })();",
    "(async () => { # })();",
    "await enter('c', async () => { # });",
    "await Promise.race([enter('d', async () => { # }), enter('e', async () => { # })]);",
    "try { #; await Promise.reject(0) } catch { # } finally { @ }",
    "await @.then(async () => { # }).finally(() => @);",
    "await gate.then(() => { throw @ }).catch(async () => { # });",
    "for (const _ of [1, 2]) { # }",
    "for await (const _ of [@, 1]) { # }",
    "for await (const _ of (async function* () { #; yield @; yield 1; @ })()) { # }",
    "for await (const _ of (async function* () { try { yield* [@] } finally { # } })()) { @; break }",
]

TRICKY = [
    "const f = () => @; await (f)(); await (f)`x`; await [f][0](); await (1, f)()\n@",
    "await\n/* late */ @\nawait /x/.test('x')\n@; await `x`; @; await -1; @; await await @; @",
    "const f = async () => { await @ }\n[1].forEach(f)\nconst g = async x => await @\ng()\n@",
    "async function* g() { yield\n(@)\nreturn\n(@) }\nconst i = g(); return [await i.next(), await i.next()]",
    "let n = 0; for await (const _ of { [Symbol.asyncIterator]: () => ({ next: () => ({ done: n++ > 1 }) }) }) @; @",
    "const i = { next: () => ({}), return: () => (@, {}), [Symbol.asyncIterator]: () => i };"
    "for await (const _ of i) break; @",
    "const i = (async function* () { @; yield 1; @; yield 2; @ })(); "
    "await enter('c', () => i.next()); await i.next(); @",
    "const i = (async function* () { try { await @; yield } finally { @ } })(); i.next(); await i.return(gate); @",
    "const i = (async function* () { try { return 1 } finally { @ } })(); await i.next(); @",
    "await Array.fromAsync([@, 1], () => @); return Array.fromAsync({ length: 2 }, (_, n) => n)",
    "return Array.fromAsync((async function* () { yield 1; yield @; @ })())",
    "{ await using _ = { async [Symbol.asyncDispose]() { await @; @ } }; @ } @",
    "class Mine extends Promise {}; await Mine.resolve().then(() => @); @",
    "await gate.then(() => ({ then(go) { @; go() } })); await Promise.resolve({ then(go) { @; go() } }); @",
    "const { promise, resolve } = Promise.withResolvers(); "
    "promise.then(() => @); enter('c', resolve); await promise; @",
    "const p = @; return [p.constructor === Promise, Promise.resolve(p) === p, p instanceof Promise]",
    "async function f(a, { b }, c = 1, ...d) {}; const g = async x => {}; return [f.name, f.length, g.name, g.length]",
    "async function f(a, b = a) { var a; return [this.n, a, b, arguments.length] }; return f.call({ n: 1 }, 2)",
    "const f = async ({ missing }) => {}; return f().catch((error) => error.name)",
    "async function f() { return 1 }; { async function f() { return 2 } }; "
    "switch (0) { default: async function f() {} } return f()",
    """class A { async m() { return @ } }
       class B extends A { x = async () => this.#p()
           async ["k"]() { return super.m() } async #p() { await 0; return @ } static async get() { return @ } }
       return [await new B().k(), await new B().x(), await B.get(), await { async "m"() { return @ } }.m()]""",
    "const o = { await: 1, async: 2, é: '🦊' }; return [o.await, await o.async, `${await @} await`, o.é]",
    "if (await @) await @\nelse await @\ndo await @\nwhile (0)\nreturn new Promise((go) => go(1)).then((n) => n + 1)",
]

WORDS = "|a b|a|A|á|Á|à|b|B|ab|Ab|a-b|a_b|a.b|ß|ss|st|ø|o|p|é|e|f|z|Z|1|2|10|02|v2|v10|v9.1|V2|_x|$x"
UNSCOPED = [
    "const depth = (n) => (n ? 1 + depth(n - 1) : 0); return depth(5000)",
    "const depth = async (n) => (n ? 1 + (await depth(n - 1)) : 0); return depth(2000)",
    *(
        f"const words = {WORDS!r}.split('|');"
        f"return words.map((a) => words.map((b) => a.localeCompare(b, 'en', {options})).join(' '))"
        for options in [
            "undefined",
            "{ numeric: true }",
            "{ caseFirst: 'upper' }",
            *(f"{{ sensitivity: '{level}' }}" for level in ("base", "accent", "case")),
        ]
    ),
    """const a = { list: [1, , 3], map: new Map([[1, new Set([2])]]), bytes: new Uint8Array([4]), pattern: /x/g,
                   own: new (class { x = 5 })(), error: new RangeError("far", { cause: 6 }), box: Object(7),
                   ["__proto__"]: 8 };
       a.self = a;
       const b = structuredClone(a);
       a.bytes[0] = 0;
       let refusal;
       try { structuredClone({ f() {} }) } catch (error) { refusal = error.name }
       return [b !== a, b.self === b, 1 in b.list, [...b.map.get(1)], b.bytes[0], b.own, `${b.error}`, b.error.cause,
               `${b.pattern}`, b.box + 1, Object.keys(b), refusal]""",
]


def statements(chance, depth):
    def statement():
        if depth == 0 or chance.random() < 0.4:
            return f"await {chance.choice(WAITS)}; @;"
        head, *rest = chance.choice(NESTS).split("#")
        return head + "".join(statements(chance, depth - 1) + text for text in rest)

    return " ".join(statement() for _ in range(chance.randint(1, 2)))


def in_two_scopes(body):
    numbers = itertools.count()
    return IN_TWO_SCOPES % "".join(f"shell('{next(numbers)}')" if letter == "@" else letter for letter in body)


SCRIPTS = {
    **{f"tricky-{n}": in_two_scopes(body) for n, body in enumerate(TRICKY)},
    **{f"generated-{seed}": in_two_scopes(statements(random.Random(seed), 3)) for seed in range(120)},
    **{f"unscoped-{n}": source for n, source in enumerate(UNSCOPED)},
}


@pytest.fixture(scope="module")
def in_node(runtime, tmp_path_factory):
    output = subprocess.check_output(
        [runtime / "node", Path(__file__).with_name("oracle.ts")],
        input=json.dumps(list(SCRIPTS.values())).encode(),
        env={"HOME": str(tmp_path_factory.mktemp("home"))},
    )
    return dict(zip(SCRIPTS, json.loads(output), strict=True))


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_script_behaves_as_in_node(play, in_node, name):
    played = await play(SCRIPTS[name])
    assert played.value == in_node[name]["value"], SCRIPTS[name]
    assert played.trail == [tuple(call) for call in in_node[name]["trail"]], SCRIPTS[name]

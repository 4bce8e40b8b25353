"""`handle.fork()`: many conversations that go on from one. Only the model is scripted."""

from pathlib import Path

from tests.support.apis.anthropic import Anthropic
from tests.support.pi import tool
from tests.support.scripts import heard, turn
from tests.support.world import bash


def requests_for(world, name):
    return [each for each in world.model.requests if heard(each)[-1] == name]


def test_forks_run_at_once_from_the_parents_very_request_and_pay_only_for_their_own(world):
    script = """
        const reader = agent.create({ name: "reader", label: "Read", model: "scripted/other:low", tools: ["!bash"] });
        await reader.send(args.read);
        const [a, b] = ["a", "b"].map((name) => reader.fork({ name }));
        const answers = await Promise.all([a.send(args.a), b.send(args.b), reader.send(args.more)]);
        return [...answers, await a.fork({ name: "deeper" }).send(args.deeper)];
    """
    read = turn("read", tool("read", path="README.md"), "@usage 5000 50")
    held = {name: turn(name, "@hold all") for name in ("a", "b", "more")}
    run = world.launch(script, args={"read": read, **held, "deeper": turn("deeper")})
    world.asked(5)
    world.model.release("all")

    assert world.result(run) == ["echo:a", "echo:b", "echo:more", "echo:deeper"]
    parent = requests_for(world, "read")[-1].body
    for name in ("a", "b", "more"):
        [request] = requests_for(world, name)
        assert heard(request) == ["read", name]
        assert {**request.body, "messages": request.body["messages"][: len(parent["messages"])]} == parent
    assert heard(world.model.requests[-1]) == ["read", "a", "deeper"]

    agents = world.status(run).agents
    assert [(each.title, each.accounting.tokens) for each in agents] == [
        ("Read #1", 10100),
        ("a #1", 110),
        ("b #1", 110),
        ("Read #2", 110),
        ("deeper #1", 110),
    ]
    assert len({each.transcript for each in agents}) == 4
    assert len({each["sessionId"] for each in world.events(run, "agent.opened")}) == 4
    shown = world.output("transcript", run, "b")
    inherited, own = shown.split("The conversation was forked here, after Read #1.")
    assert "echo:read" in inherited and "echo:b" in own and "echo:a" not in shown and "echo:more" not in shown


def test_a_fork_in_another_worktree_is_told_so_and_cannot_edit_its_parents(world):
    script = """
        const { reader, home } = await withWorktree("home", async ({ path }) => {
          const reader = agent.create({ name: "reader" });
          await reader.send(args.read);
          return { reader, home: path };
        });
        const task = args.change.replaceAll("HOME", home);
        const { fork, own } = await withWorktree("own", async ({ path }) => {
          const fork = reader.fork({ name: "fork" });
          await fork.send(task);
          return { fork, own: path };
        });
        await withWorktree("third", () => fork.fork({ name: "deeper" }).send(task.replace("change", "again")));
        return [home, own];
    """
    edit = tool("edit", path="HOME/README.md", edits=[{"oldText": "A project.", "newText": "stray"}])
    change = turn("change", tool("write", path="HOME/new", content="x"), edit, tool("write", path="kept", content="x"))
    home, own = map(Path, world.value(script, args={"read": turn("read"), "change": change}))

    last = requests_for(world, "change")[-1]
    assert f"<cwd>\n{own}\n</cwd>" in last.texts("user")[-1]
    refusals = last.texts("tool")[-3:-1]
    assert f"Use {own}/new instead" in refusals[0] and f"Use {own}/README.md instead" in refusals[1]
    assert "a worktree that you have left" in requests_for(world, "again")[-1].texts("tool")[-3]
    assert (own / "kept").exists() and not world.git("status", "--short", cwd=home)
    assert sorted(each.name for each in home.iterdir()) == sorted(
        each.name for each in own.iterdir() if each.name != "kept"
    )


def test_a_forks_command_that_names_the_checkout_is_refused_unless_it_insists(world):
    script = """
        const reader = agent.create({ name: "reader" });
        await reader.send(args.read);
        return withWorktree("own", async ({ path }) => [path, await reader.fork({ name: "fork" }).send(args.change)]);
    """
    slip, look = (tool("bash", command=f"cd {world.project} && {each}") for each in ("touch stray", "cat README.md"))
    neighbour = tool("bash", command=f"echo {world.project}-notes")
    own, _ = world.value(script, args={"read": turn("read"), "change": turn("change", slip, look, look, neighbour)})

    refused, _, insisted, unrelated = requests_for(world, "change")[-1].texts("tool")[-4:]
    assert f"you now work in {own}" in refused
    assert (insisted, unrelated) == ("A project.\n", f"{world.project}-notes\n")
    assert not (world.project / "stray").exists()


def test_forks_in_other_worktrees_read_the_conversation_from_the_cache(world, serve):
    serve(Anthropic())
    script = """
        const reader = agent.create({ name: "reader" });
        await reader.send(args.read);
        const outputSchema = { type: "object", properties: { result: { type: "string" } }, minProperties: 1 };
        const build = (name, options) => withWorktree(name, () => reader.fork({ name }).send(args.build, options));
        await Promise.all([build("a"), build("b")]);
        await Promise.all(["c", "d", "e"].map((name) => build(name, { outputSchema })));
    """
    run = world.ended(script, args={"read": turn("read", "word " * 20_000), "build": turn("build")})

    reader, *forks = (each.accounting for each in world.status(run).agents)
    hits = [each.cache_read >= reader.cache_write > 20_000 for each in forks]
    assert hits[:2] == [True, True]
    assert sorted(hits[2:]) == [False, True, True]  # another schema is another prefix, which they write once


def test_forks_outlive_a_crash_and_a_retry_pays_only_for_what_is_missing(world):
    gate = world.gate()
    script = """
        const reader = agent.create({ name: "reader" });
        await reader.send(args.read);
        const first = await reader.fork({ name: "a" }).send(args.a);
        return [first, await reader.fork({ name: "b" }).send(args.b)];
    """
    texts = {"read": turn("read"), "a": turn("a", bash(gate.command)), "b": turn("b", "@fail 400 1")}
    run = world.launch(script, args=texts)
    gate.reached()
    world.crash()
    assert world.wait(run).state == "failed"

    retry, paid = world.retried(run)

    assert world.result(retry) == ["echo:a", "echo:b"] and paid == ["b"]
    assert [heard(each) for each in world.model.requests] == [["read"], *[["read", "a"]] * 2, *[["read", "b"]] * 2]
    assert world.status(retry).usage.tokens == 4 * 110


def test_a_functions_fork_outlives_a_crash(world):
    world.install("interview.ts")
    gate = world.gate()
    call = {"first": turn("one"), "between": "true", "second": turn("two", bash(gate.command)), "fork": True}
    run = world.launch("return interview(args)", args=call)
    gate.reached()
    world.crash()

    assert world.result(run) == ["echo:one", "echo:two"] and world.status(run).agents[-1].title == "twin #1"
    assert [heard(each) for each in world.model.requests] == [["one"], ["one", "two"], ["one", "two"]]

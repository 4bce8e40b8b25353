"""`handle.fork()`: where a fork begins and works, and what a retry makes of it."""

from pathlib import Path

from tests.support.scripts import heard, turn
from tests.support.world import bash

FAN_OUT = """
    const reader = agent.create({ name: "reader" });
    await reader.send(READ);
    const build = (name) => () => withWorktree(name, async ({ path }) => {
      const fork = reader.fork({ name });
      await fork.send(args[name]);
      if (name === "a") await fork.fork({ name: "deeper" }).send(args.deeper);
      return path;
    });
    const paths = await parallel("forks", { a: build("a"), b: build("b") });
    await reader.send(args.more);
    return paths;
"""


def fan_out(read="read"):
    return FAN_OUT.replace("READ", repr(turn(read)))


TEXTS = {name: turn(name, bash(f"echo {name} >> marks")) for name in ("a", "b", "deeper")} | {"more": turn("more")}


def conversations(engine, since=0):
    return sorted({" ".join(heard(each)) for each in engine.model.requests[since:]})


def test_a_fork_is_reused_only_after_the_very_turn_that_it_continues(engine):
    def retried(run, **parameters):
        asked = len(engine.model.requests)
        retry, _ = engine.retried(run, **parameters)
        marks = {name: Path(path, "marks").read_text().split() for name, path in engine.result(retry).items()}
        assert marks == {"a": ["a", "deeper"], "b": ["b"]}
        return retry, conversations(engine, asked)

    everything = ["read", "read a", "read a deeper", "read b", "read more"]
    run = engine.ended(fan_out(), args=TEXTS)
    assert conversations(engine) == everything

    run, paid = retried(run, script=f"{fan_out()} // no change")
    assert paid == []

    run, paid = retried(run, rerun=["deeper"])
    assert paid == ["read a deeper", "read more"]  # the script sends `more` only after the forks

    assert [each.title for each in engine.plan(run, rerun=["b"]).rerun] == ["b #1"]
    run, paid = retried(run, rerun=["b"])
    assert paid == ["read b", "read more"]

    run, paid = retried(run, rerun=["reader #2"])
    assert paid == ["read more"]

    run, paid = retried(run, rerun=["reader"])
    assert paid == everything

    _, paid = retried(run, script=fan_out("reread"))
    assert paid == [each.replace("read", "reread") for each in everything]


def test_a_fork_begins_where_its_parent_stood_when_it_was_made(engine):
    script = """
        const parent = agent.create({ name: "parent" });
        const blank = parent.fork({ name: "blank" });
        await parent.send(args.one);
        const early = parent.fork({ name: "early" });
        const unused = early.fork({ name: "unused" }).fork({ name: "of unused" });
        await parent.send(args.two);
        await parent.send(args.down).catch(() => {});
        const late = parent.fork({ name: "late" });
        await late.send(args.down).catch(() => {});
        for (const each of [blank, early, unused, late]) await each.send(each.name + args.text);
    """
    texts = {"one": turn("one"), "two": turn("two"), "down": turn("down", "@fail 400 9"), "text": turn("")}
    run = engine.ended(script, args=texts)

    assert [heard(each) for each in engine.model.requests[-4:]] == [
        ["blank"],
        ["one", "early"],
        ["one", "of unused"],
        ["one", "two", "late"],
    ]
    files = {each.title: Path(each.transcript) for each in engine.status(run).agents}
    assert len(set(files.values())) == 6 and "late" not in files["parent #1"].read_text()
    assert "two" not in files["early #1"].read_text()


def test_a_fork_works_where_its_parent_does_unless_it_is_made_or_first_sent_in_another_worktree(engine):
    script = """
        const top = agent.create({ name: "top" });
        const inner = await withWorktree("home", () => agent.create({ name: "inner" }));
        const kept = await withWorktree("kept", () => top.fork({ name: "kept" }));
        const loose = top.fork({ name: "loose" });
        const settled = top.fork({ name: "settled" });
        return [
          await withWorktree("made", () => top.fork({ name: "made" }).send(args)),
          await kept.send(args),
          await withWorktree("sent", () => loose.send(args)),
          await loose.send(args),
          await inner.fork({ name: "follows" }).send(args),
          await withWorktree("away", () => inner.fork({ name: "leaves" }).send(args)),
          await settled.send(args),
          await withWorktree("late", () => settled.send(args)),
        ];
    """
    folders = [Path(each.strip()).name for each in engine.value(script, args=f"@anew\n{bash('pwd')}")]

    assert folders == ["made", "kept", "sent", "sent", "home", "away", engine.project.name, engine.project.name]


def test_misuse_is_refused_with_the_way_out(engine):
    script = """
        const parent = agent.create({ name: "parent" });
        const slips = [
          () => parent.fork("a"),
          () => parent.fork({ name: " " }),
          () => parent.fork({ name: "parent" }),
          () => parent.fork({ name: "a", model: "scripted/other" }),
          () => parent.fork({ name: "a", outputSchema: {} }),
          () => [parent.send("x"), parent.fork({ name: "a" })],
        ];
        return slips.map((slip) => { try { slip() } catch (error) { return `${error.code} ${error.message}` } });
    """
    ways_out = ["plain object", "not blank", "its own name", "to agent.create()", "to send()", "Await that send()"]

    for refusal, way_out in zip(engine.value(script), ways_out, strict=True):
        assert refusal.startswith("INVALID_METADATA") and way_out in refusal


def test_a_lost_transcript_names_the_handle_to_rerun(engine):
    run = engine.ended(fan_out(), args=TEXTS)
    Path(engine.status(run).agents[0].transcript).write_text("")

    bereft, paid = engine.retried(run, rerun=["b"])

    assert paid == [] and "--rerun and 'reader', which it is forked from" in engine.wait(bereft).error.message


def test_forks_work_in_a_dry_run_and_in_a_saved_script(engine):
    saved = engine.write("saved.js", fan_out())
    script = f"return Object.keys(await workflow({{ scriptPath: '{saved}' }}, args))"

    assert engine.value(script, args=TEXTS, dry_run=True) == ["a", "b"] and not engine.model.requests
    assert engine.value(script, args=TEXTS) == ["a", "b"] and "read a deeper" in conversations(engine)


def test_a_fork_of_the_run_continues_its_handles_forks_in_its_own_worktrees(engine):
    run = engine.ended(fan_out(), args=TEXTS)
    asked = len(engine.model.requests)

    paths = engine.result(engine.fork(run, "reader #1"))

    assert conversations(engine, asked) == ["read a", "read a deeper", "read b", "read more"]
    assert Path(paths["b"], "marks").read_text() == Path(engine.result(run)["b"], "marks").read_text() == "b\n"
    assert paths != engine.result(run)

"""`agent.create()`: one conversation, through whatever happens to the run."""

import json

import pytest

from tests.support.scripts import heard, turn
from tests.support.world import bash, refusal


def test_a_changed_or_rerun_turn_takes_later_ones_along_and_spares_earlier_ones(engine):
    def script(*names):
        sends = "".join(f"await writer.send({json.dumps(turn(name))});\n" for name in names)
        return f'const writer = agent.create({{ name: "writer" }});\n{sends}'

    first = engine.ended(script("a", "b", "c"))
    original = (engine.directory(first) / "transcripts" / "1-1.jsonl").read_bytes()

    edited, paid = engine.retried(first, script=script("a", "B", "c"))
    assert paid == ["B", "c"] and heard(engine.model.requests[-1]) == ["a", "B", "c"]

    longer, paid = engine.retried(edited, script=script("a", "B", "c", "d"))
    assert paid == ["d"] and heard(engine.model.requests[-1]) == ["a", "B", "c", "d"]

    forced, paid = engine.retried(longer, rerun=["writer #3"])
    assert paid == ["c", "d"] and heard(engine.model.requests[-1]) == ["a", "B", "c", "d"]
    assert (engine.directory(first) / "transcripts" / "1-1.jsonl").read_bytes() == original

    for transcript in (engine.directory(forced) / "transcripts").iterdir():
        transcript.unlink()
    bereft, paid = engine.retried(forced, script=script("a", "B", "c", "d", "e"))
    assert paid == [] and "'writer' has lost its transcript" in engine.wait(bereft).error.message

    _, paid = engine.retried(bereft, rerun=["writer"])
    assert paid == ["a", "B", "c", "d", "e"]


def test_a_handle_keeps_its_worktree(engine):
    script = """
        const inside = await withWorktree("fix", () => agent.create({ name: "inside" }));
        const outside = agent.create({ name: "outside" });
        return [await inside.send(args), await withWorktree("fix", () => outside.send(args))];
    """
    inside, outside = engine.value(script, args=bash("pwd"))

    assert "/worktrees/fix" in inside and outside.strip() == str(engine.project)


def test_misuse_is_refused_with_the_way_out(engine):
    script = """
        const handle = agent.create({ name: "one" });
        const slips = [
          () => agent.create({ name: "one" }),
          () => agent.create({ name: args }),
          () => handle.send("x", { model: "scripted/other" }),
          () => Promise.all([handle.send("x"), handle.send("y")]),
        ];
        return Promise.all(slips.map(async (slip) => { try { await slip() } catch (error) { return error.message } }));
    """
    twice, nameless, option, overlap = engine.value(script)

    assert "already a handle named" in twice and "name must be a string" in nameless
    assert 'Give "model" to agent.create()' in option and "Await that send() first" in overlap
    assert engine.tasks == ["x"]


@pytest.mark.parametrize(
    ("creation", "code"),
    [("{ label: 'x' }", "INVALID_METADATA"), ("{ name: 'x', model: 'no/such:off' }", "UNKNOWN_MODEL")],
)
def test_a_bad_literal_handle_refuses_the_launch(engine, creation, code):
    failure = refusal(engine.launch, f"await shell('true');\nagent.create({creation})")

    assert (failure.code, failure.line) == (code, 2)

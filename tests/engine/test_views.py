"""Every view of a run says the same of it."""

from pathlib import Path

from piewf_protocol.methods import GetStatus, GetTree
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from tests.piewfd.views.test_rows import checked
from tests.support.claude import META
from tests.support.world import until


def test_the_tree_and_the_timeline_agree_after_each_event_of_an_awkward_run(engine):
    script = f"""{META}
        phase("Fan");
        const timer = setTimeout(() => {{}}, 3_600_000);
        await parallel([
            () => shell("exit 3"),
            () => shell("sleep 30", {{ timeoutMs: 50 }}).catch(() => {{}}),
            async () => (clearTimeout(timer), agent("limited\\n@fail 429 1")),
        ]);
        setTimeout(() => {{}}, 3_600_000);
    """
    run = engine.launch(script, dialect="claude")
    engine.result(run)

    tree = engine.call(GetTree(run_id=run))
    first, *rest = (event for event, _ in Reader(Path(tree.run.run_directory) / LOG).read())
    checked(first, rest)
    assert engine.events(run, "agent.deferred")
    assert tree.tally.keys() == {"completed", "failed"} and tree.tally["failed"] == 1  # not `exit 3`
    assert "1 failed" in engine.ctl("watch", run, "--once").stdout.splitlines()[0]


def test_every_command_says_that_a_run_only_waits_for_its_provider(engine):
    run = engine.launch('await agent("limited\\n@fail 429 500")')

    until(lambda: engine.call(GetStatus(run_id=run)).display_state == "waiting")
    for command in [("status", run), ("why", run), ("list",), ("inspect",), ("inspect", "--summary")]:
        until(lambda command=command: "running (waiting)" in engine.ctl(*command).stdout)

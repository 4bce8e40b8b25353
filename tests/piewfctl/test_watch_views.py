"""How `watch` and the progress lines lay out what the daemon sends."""

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.budget import Accounting, Usage
from piewf_protocol.results import Advice, Summary
from piewf_protocol.tree import Fact, Node, Reason, Tree
from piewfctl.progress.tracker import ProgressTracker
from piewfctl.text import cells, clipped
from piewfctl.watch import AllRunsView, Layout, RunView

RUN = Summary("12345678", "flow", "running", "/", "/", 0, 0, Usage())
PIPE = Layout(None, 0)


def tree(*nodes, **more):
    return Tree(RUN, 0, "running", False, Accounting(), {}, list(nodes), **more)


def lines(view, layout=PIPE):
    return [line.plain.rstrip() for line in view.lines(layout, None)]


def test_a_workflow_that_only_waits_for_a_person_is_not_listed_as_at_work():
    question = Node("go", "checkpoint", "go", "paused", "awaiting_input")
    waiting = tree(
        Node("inner", "function", "inner", "running", "awaiting_input", children=[question], tally={"paused": 1})
    )

    assert lines(RunView(waiting))[1:] == ["└ ? inner  0/1", "  └ ? go"]
    assert lines(AllRunsView([(RUN, waiting)], ""))[3:] == []


def test_a_narrow_screen_breaks_a_reason_before_its_command_whatever_that_is():
    before, command = "It is over. To take the changes: ", "git merge work"
    reason = Reason("stopped", before + command, command=command, before_command=before)
    without = Reason("stopped", "It is over.", advice=[Advice("To take all of the run's changes", "git merge work")])
    screen = Layout(38, 0, is_screen=True)

    assert lines(RunView(tree(why=[reason])), screen)[-2:] == ["It is over. To take the changes:", "git merge work"]
    assert lines(RunView(tree(why=[without])), screen)[-2:] == ["To take all of the run's changes:", "git merge work"]


def test_an_unknown_kind_of_operation_gets_an_ordinary_row_and_a_line_of_progress():
    node = Node("docs", "http", "docs", "running", "running", [Fact("http"), Fact("waits", until=61_000)])
    assert lines(RunView(tree(node)))[1] == "└ ● docs  http  waits 1m 01s more"

    tracker = ProgressTracker()
    tracker.apply(events.OperationRequested(path="a", kind="http", digest="", title="docs", request=events.Payload()))
    assert tracker.apply(events.OperationCompleted(path="a", value=events.Payload()))[:2] == ("good", "docs")


def test_a_runs_line_counts_what_failed_as_finished_and_its_clock_runs_only_if_the_daemon_says_so():
    def line(run):
        drawn = replace(tree(), run=run, tally={"completed": 1, "failed": 2, "queued": 3})
        return lines(RunView(drawn), Layout(None, 15_000))[0]

    assert line(RUN).endswith("3/6  2 failed  $0.00 0ms")
    assert line(replace(RUN, clock_running=True)).endswith("3/6  2 failed  $0.00 15.0s")


def test_wide_text_is_cut_by_columns():
    assert (cells("漢字e\u0301"), clipped("漢字漢字", 5), clipped("漢字", 4)) == (5, "漢字…", "漢字")

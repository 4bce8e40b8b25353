"""`/workflow trajectory`, and what the page is told of a script's calls of Pi's tools."""

import re
import socket

import msgspec

from piewf_protocol.methods import GetOverviews, GetTimeline
from tests.support.world import until


def test_it_gives_the_address_of_the_sessions_run_whose_tool_calls_stay_private(world, pi):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    world.settings({"extensionSettings": {"trajectory": {"port": port}}})
    world.write("hush.txt", "hush, a note")
    run = pi.launch("await tools.read({ path: 'hush.txt' }); await tools.read({ path: 'hush-hush' })")
    pi.follow_up(run)
    pi.command("prompt", message="/workflow trajectory")
    until(lambda: re.search(rf"http://127\.0\.0\.1:{port}/#ticket=\S+&run={run}\n", "".join(pi.notices)))

    timeline = world.call(GetTimeline(run_id=run))
    assert [(lane.kind, lane.error and lane.error.code) for lane in timeline.lanes] == [
        ("tool", None),
        ("tool", "TOOL_FAILED"),
    ]
    world.output("report", run, "--output", "report.html")
    shown = msgspec.json.encode([timeline, world.call(GetOverviews())]) + (world.project / "report.html").read_bytes()
    assert b"hush" not in shown

"""The commands for Trajectory, the view in a browser."""

from piewfctl.arguments.grammar import Commands

_UI = """\
The page is served on 127.0.0.1 until --stop or a reboot. The address that is
printed lets one browser in, within ten minutes; run this again for another.
A run that the page resumes or retries gets this shell's environment.
"""


def declare(commands: Commands) -> None:
    ui = commands.add("ui", "trajectory:ui", "follow and control runs in a browser", _UI)
    either = ui.add_mutually_exclusive_group()
    either.add_argument("run", metavar="RUN", nargs="?", help="the run to show first")
    either.add_argument("--stop", action="store_true", help="turn the page off, and void its token")
    ui.add_argument("--port", metavar="N", type=int, help="0 is any free one (default: the setting, else 7432)")
    ui.add_argument("--no-open", action="store_true", help="only print the address")

    report = commands.add_for_run("report", "trajectory:report", "write a run's page as one HTML file")
    report.add_argument("--output", "-o", metavar="FILE.html", required=True, help="it is replaced if it exists")

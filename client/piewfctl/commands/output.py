"""The commands that print, save or serve a run's contents, such as `logs`, `diff`, `transcript` and `ui`."""

import base64
import os
import re
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import msgspec

from piewf_protocol import graphviz
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.jsonrpc import Incoming
from piewf_protocol.methods import ClosePage, Draw, Dump, Export, GetArtifact, GetDiff, GetTranscript, OpenPage
from piewf_protocol.tree import STREAMS, Awaited, Mark, Printed, Stream
from piewfctl.client import Client
from piewfctl.parameters import read_json, script_parameters
from piewfctl.patches import file_counts, for_terminal, total_counts
from piewfctl.text import clipped, plain, print_table, printable, tell

_TITLE_WIDTH = 24
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")  # a progress bar's `\r` ends a line too


def diff(client: Client, options: Namespace) -> None:
    """Print a run's changes. A pipe gets the exact bytes, and a terminal only what is safe to show."""
    found = client.call(GetDiff(run_id=options.run, node=options.node, stat=options.stat, context=client.context()))
    for note in found.notes:
        tell(note)
    if not found.worktrees:
        tell("No changes.")
    for worktree in found.worktrees:
        heading = f"# {printable(worktree.name)}: {worktree.branch}\n" if len(found.worktrees) > 1 else ""
        if options.stat:
            print(heading, end="")
            print_table([file_counts(each) for each in worktree.files])
            print(total_counts(worktree.files))
        else:
            patch = heading.encode() + base64.b64decode(worktree.patch_base64 or "")
            sys.stdout.buffer.write(for_terminal(patch) if sys.stdout.isatty() else patch)


def dump(client: Client, options: Namespace) -> None:
    dumped = client.call(Dump(run_id=options.run, output=str(Path(options.output).absolute()), at=options.at))
    tell(f"Wrote {dumped.files:,} files to {options.output}, as of event {dumped.seq}.")


def events(client: Client, options: Namespace) -> None:
    for line in client.events(options.run, after=options.after, follow=options.follow):
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


_FORMATS = {"": "svg", ".svg": "svg", ".png": "png", ".pdf": "pdf"}


def graph(client: Client, options: Namespace) -> None:
    """Draw a graph or a run. Graphviz runs here, not in the daemon, so that it can be interrupted."""
    subject, file = options.subject, None if options.output in (None, "-") else Path(options.output)
    if (kind := _FORMATS.get(file.suffix.lower() if file else "")) is None:  # It might overwrite a graph's source.
        message = f"--output {file} is not an image file. Give a name that ends in .svg, .png or .pdf."
        raise WorkflowError(Code.INVALID_METADATA, message)
    folders = (Path(), Path(".fabro", "workflows"))
    is_run = re.fullmatch(r"[0-9a-f][0-9a-f-]{0,35}", subject) and not any((at / subject).exists() for at in folders)
    source = {"run_id": subject} if is_run else script_parameters(subject)
    args, context = read_json("--input", options.input), client.context(trusted=options.approve)
    drawing = client.call(Draw(**source, args=args, context=context))
    for found in drawing.diagnostics:
        tell(f"{found.file or subject}:{found.line or 1}: {found.severity}: {found.message} [{found.rule}]")
    try:
        done = subprocess.run(["dot", f"-T{kind}"], input=drawing.dot.encode(), capture_output=True)
    except FileNotFoundError:
        raise graphviz.not_installed() from None
    image = graphviz.image_from(done)
    if file:
        file.write_bytes(image)
    else:
        sys.stdout.buffer.write(image)


_RUN_ID = re.compile("[0-9a-f-]+")


def transcript(client: Client, options: Namespace) -> None:
    file = Path(options.subject)
    is_run = options.agent or (_RUN_ID.fullmatch(options.subject) and not file.is_file())
    of_agent = GetArtifact(run_id=options.subject, kind="transcript", agent=options.agent)
    text = client.call(of_agent if is_run else GetTranscript(file=str(file.absolute()))).text
    print(printable(text.replace("\r\n", "\n"), keep="\n\t"), end="")


def logs(client: Client, options: Namespace) -> None:
    """Print the output of a run's commands on stdout, and how each ended on stderr."""
    printer = _Printer()

    def request() -> GetArtifact:
        wanted = {"commands": options.commands, "follow": options.follow}
        return GetArtifact(run_id=options.run, kind="output", seen=printer.seen, **wanted)

    client.call_with_notifications(request, printer.handle)
    printer.finish(options.run)


class _Printer:
    """Prints the output of several commands as whole lines with titles, or that of one command as it arrives."""

    def __init__(self) -> None:
        self.seen: dict[str, Mark] = {}
        self._latest: dict[str, Printed] = {}
        self._unfinished: dict[tuple[str, Stream], str] = {}
        self._is_mid_line = False

    def handle(self, message: Incoming) -> None:
        if message.method == Printed.method:
            self._handle_output(msgspec.json.decode(message.params, type=Printed))
        elif message.method == Awaited.method:
            for name in msgspec.json.decode(message.params, type=Awaited).commands:
                tell(f"[{printable(name)}: waiting for the run to start this command]")

    def _handle_output(self, printed: Printed) -> None:
        if (earlier := self._latest.get(printed.path)) and earlier.mark.start != printed.mark.start:
            self._close(earlier, "cut off, so it runs again")
        self.seen[printed.path], self._latest[printed.path] = printed.mark, printed
        if printed.ending:
            return self._close(printed, printed.ending)
        *lines, rest = _LINE_END.split(self._unfinished.pop((printed.path, printed.stream), "") + printed.text)
        self._print(printed, lines)
        if printed.sole and rest.isprintable():  # An escape code may be incomplete, so it is held back.
            self._is_mid_line = self._is_mid_line or bool(rest)
            return print(rest, end="", flush=True)
        self._unfinished[printed.path, printed.stream] = rest
        return None

    def finish(self, run: str) -> None:
        """Print what is left of each unfinished command, or say that there was no output."""
        for last in self._latest.values():
            if not last.ending:
                self._close(last, "not finished")
        if not self._latest:
            tell(f"No command has printed anything. For what an agent did: piewfctl transcript {run} AGENT")

    def _close(self, last: Printed, words: str) -> None:
        rests = [rest for stream in STREAMS if (rest := self._unfinished.pop((last.path, stream), "").rstrip("\r"))]
        self._print(last, rests or ([""] if self._is_mid_line and last.sole else []))
        tell(f"[{printable(last.title)}: {words}]")

    def _print(self, source: Printed, lines: list[str]) -> None:
        if lines:
            title = "" if source.sole else f"{clipped(printable(source.title), _TITLE_WIDTH)} | "
            if self._is_mid_line and not source.sole:
                print()
            print(*(title + plain(line, keep="\t") for line in lines), sep="\n", flush=True)
            self._is_mid_line = False


def ui(client: Client, options: Namespace) -> None:
    """Have the daemon serve the page and open it in a browser or, with `--stop`, stop serving it."""
    if options.port is not None and not 0 <= options.port <= 65535:
        options.parser.error("--port is a number from 0 to 65535")
    if options.stop:
        return tell("The page is off." if client.call(ClosePage()).taken else "The page was not on.")
    url = client.call(OpenPage(run_id=options.run, port=options.port, context=client.context())).url
    print(url, flush=True)
    tell("The address lets one browser in. To turn the page off: piewfctl ui --stop")
    # Over SSH, `webbrowser` would start a text browser that runs no scripts.
    if not options.no_open and any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        command, devnull = [os.environ.get("BROWSER") or "xdg-open", url], subprocess.DEVNULL
        with suppress(OSError):  # The address has already been printed.
            subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull, start_new_session=True)
    return None


def report(client: Client, options: Namespace) -> None:
    """Write a run's page as one HTML file."""
    output = str(Path(options.output).absolute())
    size = client.call(Export(run_id=options.run, output=output, context=client.context())).size
    tell(f"Wrote {options.output} ({size // 1024:,} KB). Read it before sharing: it has the run's output and prompts,")
    tell("system prompts with any AGENTS.md, and whatever secret was printed that is not in this shell's variables.")

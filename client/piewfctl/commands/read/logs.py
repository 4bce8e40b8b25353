"""`piewfctl logs`: prints the output of a run's commands on stdout, and how each ended on stderr."""

import re
from argparse import Namespace

import msgspec

from piewf_protocol.jsonrpc import Incoming
from piewf_protocol.methods import GetArtifact
from piewf_protocol.tree import STREAMS, Awaited, Mark, Printed, Stream
from piewfctl.client import Client
from piewfctl.text import clipped, plain, printable, tell

_TITLE_WIDTH = 24
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")  # a progress bar's `\r` ends a line too


def logs(options: Namespace) -> None:
    printer = _Printer()

    def request() -> GetArtifact:
        wanted = {"commands": options.commands, "follow": options.follow}
        return GetArtifact(run_id=options.run, kind="output", seen=printer.seen, **wanted)

    with Client() as client:
        client.converse(request, printer.handle)
    printer.finish(options.run)


class _Printer:
    """Prints several commands' output by whole lines, each after its title. A single command's passes as it comes."""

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
                tell(f"[{printable(name)}: the run has no such command yet, so it is waited for]")

    def _handle_output(self, printed: Printed) -> None:
        if (earlier := self._latest.get(printed.path)) and earlier.mark.start != printed.mark.start:
            self._close(earlier, "cut off, so it runs again")
        self.seen[printed.path], self._latest[printed.path] = printed.mark, printed
        if printed.ending:
            return self._close(printed, printed.ending)
        *lines, rest = _LINE_END.split(self._unfinished.pop((printed.path, printed.stream), "") + printed.text)
        self._print(printed, lines)
        if printed.sole and rest.isprintable():  # else an escape code may have been cut in two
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

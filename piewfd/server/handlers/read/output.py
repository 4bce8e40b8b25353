"""Streams the output of a run's commands. Each character is sent once, and a slow client never slows the run."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetArtifact
from piewf_protocol.scope import scope_path
from piewf_protocol.tree import STREAMS, Awaited, Mark, Printed, Stream
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.live.run import Run
from piewfd.model.operation import Operation
from piewfd.server.peer import Peer
from piewfd.system.processes import Output
from piewfd.system.secrets import redact_output

_GATHER_SECONDS = 0.05
_MOST_LISTED = 20


async def send_output(request: GetArtifact, run: StoredRun, live: Run | None, peer: Peer) -> None:
    """Send the output of the requested commands as notifications, and follow it if the request says so."""
    state, unmatched = run.state, set(request.commands)
    followers: list[_CommandFollower] = []
    opening: list[Operation] = []  # worktrees, which are commands only once their set-up starts
    looked_at, matches, is_first = 0, 0, True
    while True:
        is_last, seq = not (request.follow and live) or live.became_inactive.is_set(), state.seq
        new = [*opening, *_requested_since(run, looked_at)]
        opening = [each for each in new if each.shown_kind == "worktree" and not each.outcome]
        for operation in (each for each in new if each.shown_kind == "shell"):
            names = {name for name in request.commands if _is_named(operation, name)}
            if names or not request.commands:
                followers.append(_CommandFollower(operation, request.seen.get(operation.path, Mark())))
                unmatched -= names
                matches += 1
        looked_at = len(state.operations)
        for follower in followers:
            if notices := await follower.read_new(run, live, sole=len(request.commands) == matches == 1):
                await run.journal.try_durable()
                await peer.notify(Printed.method, notices)
        followers = [follower for follower in followers if not follower.mark.ended]
        if is_last or not live or (request.commands and not unmatched and not followers):
            break
        if is_first and unmatched:
            await peer.notify(Awaited.method, [Awaited(sorted(unmatched))])
        is_first = False
        await anyio.sleep(_GATHER_SECONDS)
        if not live.outputs:
            await run.journal.progress.wait_for(partial(_has_advanced, live, seq))
    if unmatched:
        raise WorkflowError(Code.INVALID_REQUEST, _no_such_command(run, min(unmatched)))


def _has_advanced(live: Run, seq: int) -> bool:
    return live.record.state.seq > seq or live.became_inactive.is_set()


def _requested_since(run: StoredRun, start: int) -> list[Operation]:
    operations = run.state.operations
    return list(islice(reversed(operations.values()), len(operations) - start))[::-1]


def _is_named(command: Operation, name: str) -> bool:
    if name.isdecimal():
        return name == _number(command)
    if command.is_setup and name == command.worktree:
        return True
    lies_within = f"{command.path}/".startswith(f"{name}/") or name in command.structural_path
    return lies_within or command.caption.startswith(name)


def _number(command: Operation) -> str:
    """Return a command's number. A set-up has none, so that other commands' numbers do not depend on settings."""
    return "" if command.is_setup else str(command.number)


def _no_such_command(run: StoredRun, name: str) -> str:
    if not (commands := [each for each in run.state.operations.values() if each.shown_kind == "shell"]):
        return f"The run has no command. For an agent: piewfctl transcript {run.state.short_id} AGENT"
    listed = "\n".join(f"{_number(each):>4}  {each.state:<9}  {_title(each)}" for each in commands[-_MOST_LISTED:])
    return f"The run has no command {name!r}. Give a number:\n{listed}"


def _title(command: Operation) -> str:
    place = "/".join(command.structural_path) or ("" if command.is_setup else scope_path(command.request.scope))
    return command.caption if place in ("", command.caption) else f"{place}: {command.caption}"


@dataclass
class _StreamCursor:
    """A position in one stream of a running command."""

    output: Output
    stream: Stream
    offset: int = 0
    characters: int = 0
    decoder: codecs.IncrementalDecoder = field(default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace"))

    def read(self) -> tuple[int, str]:
        """Return how many characters were read before, and the new text."""
        output, before = self.output, self.characters
        if output.is_complete:  # from now on it may be rewritten, so an offset means nothing
            return 0, output.text(self.stream)
        new = bytes(getattr(output, self.stream)[self.offset :])
        new = new[: new.rfind(b"\n") + 1] if output.secrets else new  # half of a secret would not be recognised
        text = self.decoder.decode(redact_output(new, output.secrets))
        self.offset, self.characters = self.offset + len(new), before + len(text)
        return before, text


@dataclass
class _CommandFollower:
    """Tracks how much of one command's output the client has received."""

    command: Operation
    mark: Mark
    cursors: list[_StreamCursor] = field(default_factory=list)

    async def read_new(self, run: StoredRun, live: Run | None, *, sole: bool) -> list[Printed]:
        command = self.command
        has_ended = command.outcome is not None or command.state == "cancelled"
        if self.mark.ended or not (has_ended or command.starts):
            return []
        if command.starts != self.mark.start:
            self.mark, self.cursors = Mark(start=command.starts), []
        output = live.outputs.get(command.path) if live and command.state == "running" else None
        if output and not output.is_complete and not self.cursors:
            self.cursors = [_StreamCursor(output, stream) for stream in STREAMS]
        if self.cursors and not command.command_result:
            pieces = {cursor.stream: cursor.read() for cursor in self.cursors}
            self.cursors = [cursor for cursor in self.cursors if not cursor.output.is_complete]
        elif has_ended or command.command_result or not live:
            pieces = await self._stored(run)
        else:
            return []
        notice = partial(Printed, command.path, _title(command), sole=sole)
        notices = [notice(self.mark, stream, text) for stream, text in self._unseen(pieces)]
        if has_ended:
            self.mark = msgspec.structs.replace(self.mark, ended=True)
            notices.append(notice(self.mark, ending=_ending(command)))
        return notices

    def _unseen(self, pieces: dict[Stream, tuple[int, str]]) -> Iterator[tuple[Stream, str]]:
        for stream, (before, text) in pieces.items():
            if unseen := text[max(0, getattr(self.mark, stream) - before) :]:
                self.mark = msgspec.structs.replace(self.mark, **{stream: before + len(text)})
                yield stream, unseen

    async def _stored(self, run: StoredRun) -> dict[Stream, tuple[int, str]]:
        """Read the logged output. An interrupted command keeps only its two ends, so a client with a part gets none."""
        payload = self.command.command_result or (
            None if self.mark.stdout or self.mark.stderr else self.command.command.partial_output
        )
        printed = msgspec.json.decode(await run.journal.unpack(payload)) if payload else {}
        return {stream: (0, printed.get(stream, "")) for stream in STREAMS}


def _ending(command: Operation) -> str:
    if command.error and not command.command_result:
        return str(command.error)
    if not command.outcome:
        return "cancelled"
    ending = "killed" if command.exit_code is None else f"exit {command.exit_code}"
    return f"{ending}, reused" if command.reused_from else ending

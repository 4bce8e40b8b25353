"""Streams a run's events and its commands' output. Nothing is sent twice, and a slow client never slows the run."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetArtifact, Subscribe
from piewf_protocol.results import Delivered, EventNotice
from piewf_protocol.scope import scope_path, setup_title
from piewf_protocol.tree import STREAMS, Awaited, Mark, Printed, Stream
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Supervisor
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.server.peer import Peer
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.capture import Output
from piewfd.system.secrets import redact_output

_OUTPUT_POLL_SECONDS = 0.05
_MOST_LISTED = 20


async def send_output(request: GetArtifact, run: StoredRun, live: Run | None, peer: Peer) -> None:
    """Send the output of the requested commands as notifications, and follow it if the request says so."""
    state, unmatched = run.state, set(request.commands)
    followers: list[_CommandFollower] = []
    opening: list[Operation] = []  # A worktree counts as a command only once its set-up starts.
    looked_at, matches, is_first = 0, 0, True
    while True:
        is_last, seq = not (request.follow and live) or live.became_inactive.is_set(), state.seq
        requested = list(islice(reversed(state.operations.values()), len(state.operations) - looked_at))
        new = [*opening, *reversed(requested)]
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
        await anyio.sleep(_OUTPUT_POLL_SECONDS)
        if not live.outputs:
            await run.journal.progress.wait_for(partial(_has_advanced, live, seq))
    if unmatched:
        raise WorkflowError(Code.INVALID_REQUEST, _no_such_command(run, min(unmatched)))


def _has_advanced(live: Run, seq: int) -> bool:
    return live.record.state.seq > seq or live.became_inactive.is_set()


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
    listed = "\n".join(
        f"{_number(each):>4}  {each.state:<9}  {_title(run.state, each)}" for each in commands[-_MOST_LISTED:]
    )
    return f"The run has no command {name!r}. Give a number:\n{listed}"


def _title(run: RunState, command: Operation) -> str:
    if landing := run.landing_of(command):  # The name of its scratch worktree would say less, at greater length.
        return setup_title(landing.title) if command.is_setup else f"@{landing.title}: {command.caption}"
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
        if output.is_complete:  # Complete output may have been rewritten, so the offset is no longer valid.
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
        if run.state.is_landings_git(command):
            pieces.pop("stdout", None)
        notice = partial(Printed, command.path, _title(run.state, command), sole=sole)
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
        """Read the logged output. That of an interrupted command has lost its middle, so it cannot be continued."""
        is_partly_sent = self.mark.stdout or self.mark.stderr
        texts = {} if is_partly_sent and not self.command.command_result else await stored_output(run, self.command)
        return {stream: (0, text) for stream, text in texts.items()}


async def stored_output(run: StoredRun, command: Operation) -> dict[Stream, str]:
    """Read what a command printed from the run's log."""
    payload = command.command_result or command.command.partial_output
    printed = await run.journal.read(payload, dict) if payload else {}
    return {stream: printed.get(stream, "") for stream in STREAMS}


def _ending(command: Operation) -> str:
    if command.error and not command.command_result:
        return str(command.error)
    if not command.outcome:
        return "cancelled"
    ending = "killed" if command.exit_code is None else f"exit {command.exit_code}"
    return f"{ending}, reused" if command.reused_from else ending


_BATCH_BYTES = 256 * 1024
_GATHER_SECONDS = 0.02  # a busy run is read in batches, rather than once for each write


async def subscribe(request: Subscribe, peer: Peer, supervisor: Supervisor) -> Delivered:
    """Send a run's events as notifications, from its log on disk."""
    found = (await supervisor.archive.find(request.run_id)).summary
    with peer.cancel_on_disconnect():
        reader = Reader(Path(found.run_directory, LOG))
        while True:
            run = supervisor.live.get(found.run_id)
            before, stored_size = reader.offset, run.record.journal.stored_size if run else None
            lines, damage = await anyio.to_thread.run_sync(_read_batch, reader, request.after, stored_size)
            await peer.notify("event", (EventNotice(found.run_id, msgspec.Raw(line)) for line in lines))
            if damage:
                raise damage
            if reader.offset - before >= _BATCH_BYTES:
                continue
            if run is None or not request.follow:
                return Delivered(found.run_id, reader.seq)
            with anyio.move_on_after(_GATHER_SECONDS):
                await run.became_inactive.wait()
            await run.record.journal.progress.wait_for(partial(_has_more, run, reader))


def _has_more(run: Run, reader: Reader) -> bool:
    return run.record.journal.stored_size > reader.offset or run.became_inactive.is_set()


def _read_batch(reader: Reader, after: int, stored_size: int | None) -> tuple[list[bytes], WorkflowError | None]:
    """Read one batch of events. If the log is damaged, return the events before the damage, and the error."""
    lines, enough = [], reader.offset + _BATCH_BYTES
    try:
        for event, line in reader.read(until=min(enough, stored_size or enough)):
            if event.seq > after:
                lines.append(line)
    except WorkflowError as damage:
        return lines, damage
    return lines, None

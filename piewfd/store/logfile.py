"""Encodes and reads `events.jsonl`. Each line is an event, whose last member is a CRC-32 of the bytes before it.

A last line with no newline was torn by a crash. It was never acknowledged, so it is skipped. Any other invalid line
means that the log is damaged.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Event
from piewfd.store import migration

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class _Header(msgspec.Struct):
    format: int = FORMAT


def encode(event: Event) -> bytes:
    body = _encode(event)[:-1]
    return body + _checksum_suffix(body)


def _checksum_suffix(body: bytes) -> bytes:
    return b',"crc":"%08x"}\n' % zlib.crc32(body)


_SUFFIX_LENGTH = len(_checksum_suffix(b""))


class Reader:
    """A reader of a log that continues from where its last read stopped. It uses blocking I/O."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.seq = 0
        self.format = FORMAT

    def read(self, until: int | None = None) -> Iterator[tuple[Event, bytes]]:
        """Yield each new event with its JSON, up to the byte offset `until`."""
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                while (until is None or self.offset < until) and (line := file.readline()).endswith(b"\n"):
                    event = self._parse(line)
                    self.offset += len(line)
                    self.seq += 1
                    yield event, line[:-_SUFFIX_LENGTH] + b"}"
        except OSError as error:
            message = f"Cannot read {self.path}: {error.strerror}. Restore it, or fix its permissions."
            raise WorkflowError(Code.STORAGE_FAILED, message) from None
        if self.seq == 0:
            raise self.damage(1, "the first record is missing")

    def _parse(self, line: bytes) -> Event:
        number = self.seq + 1
        if line[-_SUFFIX_LENGTH:] != _checksum_suffix(line[:-_SUFFIX_LENGTH]):
            raise self.damage(number, "its checksum is wrong")
        try:
            if number == 1:
                self.format = msgspec.json.decode(line, type=_Header).format
            if self.format > FORMAT:
                raise self.damage(number, "a newer piewfd wrote it, so upgrade this one")
            event: Event = _decode(line)
        except msgspec.DecodeError as error:
            raise self.damage(number, f"this piewfd does not know the record ({error})") from None
        if event.seq != number:
            raise self.damage(number, f"it holds event {event.seq}")
        return migration.from_format_1(event) if self.format == 1 else event

    def damage(self, line: int, cause: str) -> WorkflowError:
        """Build the error for a damaged line."""
        return WorkflowError(
            Code.RUN_DAMAGED,
            f"{self.path}, line {line}: {cause}. The run is set aside with its files untouched; "
            "restore the file from a backup, or launch the workflow anew.",
        )

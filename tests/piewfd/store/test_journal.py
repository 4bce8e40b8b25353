import threading

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Logged
from piewfd.store import blobs
from piewfd.store import journal as journal_module
from piewfd.store.journal import Journal
from piewfd.store.logfile import Reader, encode

LINES = [encode(Logged(seq=seq, message=f"é {seq}")) for seq in (1, 2, 3)]


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_bytes(LINES[0])
    return path


@pytest.fixture
def journal(log):
    return Journal(log.parent, 1, len(LINES[0]), lambda event: None)


def messages(log):
    return [event.message for event, _ in Reader(log).read()]


def test_a_log_cut_at_any_byte_gives_its_whole_records(log):
    content = b"".join(LINES)
    for size in range(len(LINES[0]), len(content) + 1):
        log.write_bytes(content[:size])
        assert len(messages(log)) == content[:size].count(b"\n")


def test_any_changed_byte_is_damage_that_names_its_line(log):
    for position in range(len(LINES[1])):
        changed = bytearray(LINES[1])
        changed[position] ^= 1
        log.write_bytes(LINES[0] + changed + LINES[2])
        with pytest.raises(WorkflowError, match=r"RUN_DAMAGED: .*events.jsonl, line 2:"):
            messages(log)


@settings(max_examples=50)
@given(st.lists(st.text() | st.just(LINES[0].decode()), min_size=1, max_size=6), st.data())
def test_a_log_that_grows_in_pieces_and_is_spoilt_anywhere_gives_only_what_was_written(tmp_path_factory, texts, data):
    lines = [encode(Logged(seq=seq, message=text)) for seq, text in enumerate(texts, 1)]
    content, log = b"".join(lines), tmp_path_factory.getbasetemp() / "grown.jsonl"
    places = st.integers(len(lines[0]), len(content))
    reader, read = Reader(log), []
    for size in [*sorted(data.draw(st.lists(places, max_size=4))), len(content)]:
        log.write_bytes(content[:size])
        read += [event.message for event, _ in reader.read()]
    assert read == texts

    start, end = sorted([data.draw(places), data.draw(places)])
    log.write_bytes(spoilt := content[:start] + data.draw(st.binary(max_size=8)) + content[end:])
    read = []
    try:
        read.extend(event.message for event, _ in Reader(log).read())
        assert len(read) == spoilt.count(b"\n")
    except WorkflowError as error:
        assert error.code == "RUN_DAMAGED" and f"line {len(read) + 1}:" in str(error)
    assert read == texts[: len(read)] and len(read) >= content[:start].count(b"\n")


@pytest.mark.parametrize(("content", "cause"), [(LINES[0] + LINES[2], "holds event 3"), (b"", "is missing")])
def test_a_missing_record_is_damage(log, content, cause):
    log.write_bytes(content)
    with pytest.raises(WorkflowError, match=cause):
        messages(log)


async def test_a_torn_tail_is_written_over(log, journal):
    log.write_bytes(LINES[0] + b'{"torn' * 100)
    async with journal.writing():
        journal.append(Logged(message="next"))

    assert messages(log) == ["é 1", "next"] and log.read_bytes().endswith(b"\n")


async def test_events_that_are_queued_together_share_one_sync(log, journal, monkeypatch):
    syncs = []
    monkeypatch.setattr(journal_module, "sync_data", syncs.append)

    async def record(number):
        journal.append(Logged(message=str(number)))
        await journal.durable()
        assert str(number) in messages(log)

    async with journal.writing(), anyio.create_task_group() as tasks:
        for number in range(100):
            tasks.start_soon(record, number)

    assert 1 <= len(syncs) <= 2


async def test_a_cancelled_block_loses_nothing(log, journal):
    with anyio.CancelScope() as scope:
        async with journal.writing():
            journal.append(Logged(message="paid for"))
            scope.cancel()
            await anyio.sleep_forever()

    assert messages(log)[-1] == "paid for"


async def test_a_large_value_is_readable_before_and_after_it_is_stored_and_is_checked(log, journal):
    async with journal.writing():
        payload = journal.pack("x" * 5000)
        journal.append(Logged(message="has a blob"))
        before = await journal.unpack(payload)

    assert before == await journal.unpack(payload) == b'"%s"' % (b"x" * 5000)
    (log.parent / "blobs" / payload.blob).write_text('"other"')
    with pytest.raises(WorkflowError, match="RUN_DAMAGED"):
        blobs.read(log.parent, payload)


async def test_a_large_value_is_hashed_off_the_event_loop_and_stored_before_its_event(log, journal, monkeypatch):
    threads, pack = [], blobs.pack
    monkeypatch.setattr(blobs, "pack", lambda *given: threads.append(threading.current_thread()) or pack(*given))

    async with journal.writing():
        payload = await journal.store_value("x" * 5000)
        assert blobs.read(log.parent, payload) == b'"' + b"x" * 5000 + b'"'

    assert threads and threading.current_thread() not in threads
    assert log.read_bytes() == LINES[0]

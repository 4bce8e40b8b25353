"""What a run leaves on disk."""

import hashlib
import json

import pytest

from piewf_protocol.methods import List


def test_a_run_directory_holds_the_exact_script_its_snapshot_and_its_result(world):
    source = "// café\r\nreturn { got: args };"
    run = world.launch(source, args=["é"], concurrency=3)
    result = world.wait(run)
    directory = world.directory(run)

    project = f"project-{hashlib.sha256(bytes(world.project)).hexdigest()[:12]}"
    assert directory == world.store / "projects" / project / "sessions" / "cli" / "runs" / run
    assert (directory / "workflow.js").read_bytes() == source.encode()
    snapshot = json.loads((directory / "snapshot.json").read_text())
    assert (snapshot["args"], snapshot["settings"]["concurrency"]) == (["é"], 3)
    assert result.result_path == str(directory / "result.json")
    assert (directory / "result.json").read_text() == '{\n  "got": [\n    "é"\n  ]\n}\n'


def test_a_large_value_is_stored_once_however_often_it_comes(world):
    run = world.launch("for (let i = 0; i < 20; i++) await shell('seq 100000')")
    world.result(run)
    directory = world.directory(run)

    assert len(list((directory / "blobs").iterdir())) == 1
    assert (directory / "events.jsonl").stat().st_size < 20_000


def test_ten_times_the_work_writes_about_ten_times_the_log(world):
    def log_size(calls):
        run = world.launch("for (let i = 0; i < args; i++) await shell('true')", args=calls)
        world.result(run)
        return (world.directory(run) / "events.jsonl").stat().st_size

    assert log_size(300) < 11 * log_size(30)


@pytest.mark.cold
def test_the_index_can_be_deleted_or_ruined_at_any_time(world):
    runs = [world.launch("return 1")]
    for file in world.store.glob("index.sqlite*"):
        file.unlink()
    runs.append(world.launch("return 2"))
    assert [world.result(run) for run in runs] == [1, 2]

    for ruin in (b"", b"no database" * 1000):
        world.stop_daemon()
        (world.store / "index.sqlite").write_bytes(ruin)
        assert [run.run_id for run in world.call(List())] == runs[::-1]

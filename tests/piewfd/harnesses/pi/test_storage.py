"""A session file that cannot grow. A limit on the host's file sizes tears a line as a full disk does."""

from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

TASK = 'Build.\n@tool bash {"command": "echo ran >> log"}\n@result {"result": "built"}'


@contextmanager
def files_limited(host, size):
    limits = host.rlimit(psutil.RLIMIT_FSIZE)
    host.rlimit(psutil.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        host.rlimit(psutil.RLIMIT_FSIZE, limits)


async def middle_of_line(lab, words):
    """Where in the task's session file the first line with these words is half written."""
    planner = lab.request(TASK, notes=["Be quick."])
    await lab.run(planner)
    (lab.cwd / "log").write_text("")
    lab.model.reset()
    content = Path(planner.session_file).read_bytes()  # noqa: ASYNC240
    found = content.index(words.encode())
    return (content.rfind(b"\n", 0, found) + content.index(b"\n", found)) // 2


@pytest.mark.parametrize(
    ("words", "requests"),
    [
        ('"type":"session"', 0),
        ('"type":"model_change"', 0),
        ('"role":"user"', 0),
        ("Be quick.", 0),
        ('"role":"assistant"', 1),
        ('"role":"toolResult"', 1),
        ('"arguments":{"result"', 2),
    ],
)
async def test_a_failed_write_ends_the_spending_and_the_work_goes_on_later(lab, words, requests):
    lab.install("stoic.ts")
    lab.set(retry={"enabled": True, "baseDelayMs": 1})
    await lab.load_registry()
    host = psutil.Process(int((await lab.ask('@tool bash {"command": "echo $PPID"}')).value))
    request = lab.request(TASK, notes=["Be quick."])

    with files_limited(host, await middle_of_line(lab, words)):
        failures = [(await lab.run(request)).failure for _ in range(2)]

    assert {str(failure) for failure in failures} == {
        "STORAGE_FAILED: The agent's transcript could not be saved: EFBIG: file too large, write"
    }
    assert len(lab.model.requests) == requests
    assert (await lab.run(request)).value == "built"
    assert (lab.cwd / "log").read_text() == "ran\n"

"""A Pi whose internals have changed is refused, so that it cannot spend outside the budget."""

import json

import pytest

from piewf_protocol.agents import Gate
from piewf_protocol.errors import WorkflowError
from piewf_protocol.versions import PI_VERSION
from tests.piewfd.harnesses.pi.conftest import EXTENSIONS

TWO_TURNS = '@tool bash {"command": "touch ran"}'


@pytest.fixture
def change_pi(bare_lab, runtime, monkeypatch):
    """Make the lab use the real Pi with one of the changes in `changed-pi.ts`."""

    def change(name):
        script = f'#!/bin/sh\nexec {runtime}/pi --extension {EXTENSIONS}/changed-pi.ts "$@"\n'
        pi = bare_lab.write(bare_lab.home / "pi", script)
        pi.chmod(0o755)
        monkeypatch.setattr(bare_lab, "env", bare_lab.env | {"PIEWF_PI": str(pi), "CHANGE": name})

    return change


def assert_explains(failure, words):
    assert failure.code == "PI_UNAVAILABLE"
    assert f"Pi {PI_VERSION} cannot run agents, because it {words}" in failure.message
    assert "piewfctl runtime install" in failure.message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("removePersist", "has no SessionManager._persist"),
        ("removeRetrySettings", "has no SettingsManager.getRetrySettings"),
        ("skip prepareRequest", "does not call Agent.prepareRequest"),
        ("skip onResponse", "does not call Agent.onResponse"),
        ("skip finishTurn", "does not call Agent.finishTurn"),
    ],
)
async def test_a_host_does_not_start_on_a_pi_that_lacks_or_skips_a_patched_member(bare_lab, change_pi, change, words):
    change_pi(change)

    with pytest.raises(WorkflowError) as refused:
        await bare_lab.load_registry()

    assert_explains(refused.value.failure, words)


async def test_a_request_that_skips_the_gate_is_never_sent(bare_lab, change_pi):
    change_pi("skipInSessions")
    await bare_lab.load_registry()

    outcome = await bare_lab.ask(TWO_TURNS)

    assert_explains(outcome.failure, "began a model request without calling Agent.prepareRequest")
    assert bare_lab.model.requests == []


async def test_a_request_that_also_skips_the_guard_is_the_last(bare_lab, change_pi):
    change_pi("skipBothInSessions")
    await bare_lab.load_registry()

    outcome = await bare_lab.ask(TWO_TURNS)

    assert_explains(outcome.failure, "began a model request without calling Agent.prepareRequest")
    assert len(bare_lab.model.requests) == 1
    assert outcome.spent.tokens > 0
    assert not (bare_lab.cwd / "ran").exists()


async def test_a_compaction_that_skips_the_gate_is_never_sent(bare_lab, change_pi):
    change_pi("skipCompactionEvent")
    bare_lab.set(compaction={"keepRecentTokens": 1})
    await bare_lab.load_registry()

    outcome = await bare_lab.ask(f"@usage 9999999 10\n{TWO_TURNS}")

    assert_explains(outcome.failure, "began a model request without emitting session_before_compact")
    assert len(bare_lab.model.requests) == 1
    assert Gate("turn") not in outcome.events


async def test_a_pi_newer_than_the_tested_one_works_with_a_warning(bare_lab, runtime, monkeypatch):
    assert (await bare_lab.load_registry()).problems == []
    installed = runtime.parent / "node_modules" / "@earendil-works" / "pi-coding-agent"
    newer = bare_lab.home / "newer-pi"
    bare_lab.write(newer / "package.json", json.loads((installed / "package.json").read_text()) | {"version": "99.0.0"})
    (newer / "dist").symlink_to(installed / "dist")
    monkeypatch.setattr(bare_lab, "env", bare_lab.env | {"PI_PACKAGE_DIR": str(newer)})

    [warning] = (await bare_lab.load_registry()).problems

    assert f"Pi 99.0.0 is newer than {PI_VERSION}, the newest that piewfd was tested with." in warning.message
    assert (await bare_lab.ask("Hello.")).value == "echo:Hello."

"""The recipes in docs/architecture.md work as they are written."""

import hashlib
import re
import types
from contextlib import nullcontext

import pytest

from piewf_protocol.methods import Check, GetTree
from piewf_protocol.results import Checked
from piewfd.engine.launch.context import launch_context
from piewfd.engine.launch.language import Language, ProgramSpec, ValidatedLaunch, Validation
from piewfd.engine.program import Call, Cancel, Program, Returned
from piewfd.languages.table import LANGUAGES
from piewfd.operations.table import HANDLERS
from tests.support.world import REPOSITORY, alive


@pytest.fixture
def checksum(monkeypatch):
    """Follow "Adding a kind of operation": one new module, and one row in the table."""
    recipe = (REPOSITORY / "docs" / "architecture.md").read_text().partition("## Adding a kind of operation")[2]
    module = types.ModuleType(__name__)
    exec(re.search(r"```python\n(.*?)```", recipe, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(HANDLERS, "checksum", module.ChecksumHandler)


def test_a_new_kind_of_operation_is_run_shown_reused_and_simulated(checksum, engine):
    engine.write("notes.txt", "hello")
    script = "return [await checksum('notes.txt'), await checksum('notes.txt', { algorithm: 'md5' })]"
    digests = [hashlib.sha256(b"hello").hexdigest(), hashlib.md5(b"hello").hexdigest()]
    assert engine.call(Check(script=script, context=engine.context())).diagnostics == []

    run = engine.ended(script)

    assert engine.result(run) == digests
    assert "checksum" in repr(engine.call(GetTree(run_id=run)))
    assert "notes.txt" in engine.output("watch", run, "--once")
    engine.write("notes.txt", "changed")
    assert engine.result(engine.retry(run)) == digests
    assert engine.value(script, dry_run=True) == ["0" * 64] * 2
    assert len(engine.events(run, "operation.started")) == 2
    assert engine.value("return checksum('gone').catch((error) => error.code)") == "SCRIPT_ERROR"
    assert "algorithm" in engine.failure("await checksum('notes.txt', { algorithm: 'crc' })").message


def test_a_fork_assumes_that_a_new_kind_of_operation_has_changed_the_launch_folder(checksum, engine):
    run = engine.ended("await agent('first'); return checksum('README.md')")

    fork = engine.fork(run, "first")

    assert engine.status(fork).warnings[0].startswith("The launch folder is never reset")


class _Race(Program):
    """Runs each line as a command, returns the number of the first to end, and cancels the others."""

    def __init__(self, commands):
        self._commands = dict(enumerate(commands, 1))

    async def start(self):
        return [Call(number, (), "shell", command, {}) for number, command in self._commands.items()]

    async def activate(self, resolutions):
        winner = resolutions[0].call
        return 1, [*(Cancel(number) for number in self._commands if number != winner), Returned(winner)]


class _RaceSpec(ProgramSpec):
    language = "race"

    def open(self, created):
        return nullcontext(_Race(self.source.splitlines()[1:]))


class _RaceLanguage(Language):
    spec_type = _RaceSpec

    async def validate(self, submission, *, thoroughly):
        if not (submission.script or "").startswith("#!race"):
            return None
        context = await launch_context(submission.caller, submission.choices, self.services, has_agents=False)
        return Validation(Checked(True, []), ValidatedLaunch(_RaceSpec(submission.script, b""), None, context))

    def load(self, source, args, compiled):
        return _RaceSpec(source, args)


def test_a_new_language_runs_and_can_cancel_a_running_command(monkeypatch, engine):
    monkeypatch.setattr("piewfd.server.daemon.LANGUAGES", {"race": _RaceLanguage, **LANGUAGES})
    gate = engine.gate()
    run = engine.launch(f"#!race\necho $$ > pid; exec sleep 600\nuntil [ -s pid ]; do sleep 0.01; done; {gate.command}")
    gate.reached()

    gate.open()

    assert engine.result(run) == 2
    assert len(engine.events(run, "operation.cancelled")) == 1
    assert not alive(int(engine.lines("pid")[0]))
    assert engine.result(engine.retry(run)) == 2
    assert engine.value("return 'still a script'") == "still a script"

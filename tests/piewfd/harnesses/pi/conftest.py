"""A real Pi in a scratch home, with the scripted model. A module's tests share a host, but nothing in its folders."""

import itertools
import json
import shutil
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import jsonschema_rs
import pytest
from msgspec.structs import replace

from piewf_protocol.agents import Answered, Failed, Gate, Proceed, Proposed, Refused, Verdict
from piewf_protocol.host import Discover, Discovered, LoadRegistry, Project, RegistrySnapshot, RunAgent
from piewfctl.demo.model import ScriptedModel
from piewfd.harnesses.pi.pool import HostPool

EXTENSIONS = Path(__file__).parent / "extensions"
PATIENCE_SECONDS = 30


@dataclass
class Outcome:
    reports: list = field(default_factory=list)

    @property
    def value(self):
        assert isinstance(self.reports[-1], Answered), self.reports[-1]
        return self.reports[-1].value

    @property
    def failure(self):
        assert isinstance(self.reports[-1], Failed), self.reports[-1]
        return self.reports[-1].failure

    @property
    def spent(self):
        return self.reports[-1].spent

    def all(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]


class Lab:
    """Plays the daemon's part."""

    def __init__(self, root, runtime, model, tasks):
        self.root, self.model, self.tasks, self.pool = root, model, tasks, HostPool(tasks, root)
        self.home, self.cwd, self.sessions = root / "home", root / "project", root / "sessions"
        self.agent_folder = self.home / ".pi" / "agent"
        self.env = {"HOME": str(self.home), "PATH": f"{runtime}:/usr/bin:/bin", "PI_OFFLINE": "1"}
        self._numbers = itertools.count()

    def clean(self):
        for folder in (self.home, self.cwd, self.sessions):
            folder.mkdir(exist_ok=True)
            for path in folder.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.model.reset()
        self.model.configure(self.agent_folder)

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def set(self, **settings):
        path = self.agent_folder / "settings.json"
        self.write(path, json.loads(path.read_text()) | settings)

    def install(self, name, folder=None):
        """Give Pi one of the extensions beside this file."""
        return str(self.write((folder or self.agent_folder / "extensions") / name, (EXTENSIONS / name).read_text()))

    def lease(self, **variables):
        return self.pool.lease(self.env | variables, str(self.cwd))

    async def discover(self, trusted=None):
        async with self.lease() as host:
            return await host.ask(Discover(str(self.cwd), trusted), Discovered)

    async def survey(self, trusted=None):
        found = await self.discover(trusted)
        self.project = Project(str(self.cwd), found.trusted, found.extensions)
        async with self.lease() as host:
            self.surveyed = await host.ask(LoadRegistry(self.project), RegistrySnapshot)
        return self.surveyed

    def order(self, prompt, **changes):
        """An order with all that the last survey found."""
        number = next(self._numbers)
        order = RunAgent(
            project=self.project,
            cwd=str(self.cwd),
            env=self.env | {"PIEWF_OPERATION": f"{self.root.name}/{number}"},
            session_file=str(self.sessions / f"{number}.jsonl"),
            prompt=prompt,
            notes=[],
            model="scripted/echo",
            thinking="off",
            tools=self.surveyed.tools,
            extensions=self.project.extensions,
            skills=self.surveyed.skills,
            context_files=["global", "project", "cwd"],
            output_schema=None,
            base_prompt=self.surveyed.base_prompt,
        )
        return replace(order, **changes)

    @asynccontextmanager
    async def converse(self, order):
        with anyio.fail_after(PATIENCE_SECONDS):
            async with self.lease() as host, host.session(order) as conversation:
                yield conversation

    async def follow(self, conversation, until=lambda report: False, schema=None):
        """Open every gate and judge every proposal, up to a report that is left unanswered, or to the end."""
        outcome = Outcome()
        while True:
            report = await conversation.receive()
            outcome.reports.append(report)
            if until(report) or isinstance(report, Answered | Failed):
                return outcome
            if isinstance(report, Gate | Refused):
                conversation.send(Proceed())
            elif isinstance(report, Proposed):
                errors = jsonschema_rs.validator_for(schema, offline=True).iter_errors(report.value)
                conversation.send(Verdict(next((error.message for error in errors), None)))

    async def run(self, order):
        async with self.converse(order) as conversation:
            return await self.follow(conversation, schema=order.output_schema)

    async def ask(self, prompt, **changes):
        return await self.run(self.order(prompt, **changes))

    async def until(self, condition):
        with anyio.fail_after(PATIENCE_SECONDS):
            while not (found := condition()):  # noqa: ASYNC110 - files and processes send no news
                await anyio.sleep(0.01)
        return found


@pytest.fixture(scope="module")
async def shared_lab(runtime):
    # pytest's own folders have names too long for a socket.
    with tempfile.TemporaryDirectory(prefix="hosts-") as folder, ScriptedModel() as model:
        root = Path(folder).resolve()  # noqa: ASYNC240
        async with anyio.create_task_group() as tasks:
            yield Lab(root, runtime, model, tasks)
            tasks.cancel_scope.cancel()


@pytest.fixture
def bare_lab(shared_lab):
    """No host is started until the test asks for one."""
    shared_lab.clean()
    return shared_lab


@pytest.fixture
async def lab(bare_lab):
    await bare_lab.survey()
    return bare_lab

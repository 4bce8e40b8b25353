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

from piewf_protocol.agents import Active, Answered, Failed, Gate, Proceed, Proposed, Refused, Verdict
from piewf_protocol.host import Discover, Discovered, LoadRegistry, Project, RegistrySnapshot, RunAgent
from piewfctl.demo.model import ScriptedModel
from piewfd.harnesses.pi.pool import HostPool

EXTENSIONS = Path(__file__).parent / "extensions"
PATIENCE_SECONDS = 30


@dataclass
class Outcome:
    events: list = field(default_factory=list)

    @property
    def value(self):
        assert isinstance(self.events[-1], Answered), self.events[-1]
        return self.events[-1].value

    @property
    def failure(self):
        assert isinstance(self.events[-1], Failed), self.events[-1]
        return self.events[-1].failure

    @property
    def spent(self):
        return self.events[-1].spent

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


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

    async def load_registry(self, trusted=None):
        found = await self.discover(trusted)
        self.project = Project(str(self.cwd), found.trusted, found.extensions)
        async with self.lease() as host:
            self.snapshot = await host.ask(LoadRegistry(self.project), RegistrySnapshot)
        return self.snapshot

    def request(self, prompt, **changes):
        """Build a request with all that the last snapshot has."""
        number = next(self._numbers)
        request = RunAgent(
            project=self.project,
            cwd=str(self.cwd),
            env=self.env | {"PIEWF_OPERATION": f"{self.root.name}/{number}"},
            session_file=str(self.sessions / f"{number}.jsonl"),
            prompt=prompt,
            notes=[],
            model="scripted/echo",
            thinking="off",
            tools=self.snapshot.tools,
            extensions=self.project.extensions,
            skills=self.snapshot.skills,
            context_files=["global", "project", "cwd"],
            output_schema=None,
            base_prompt=self.snapshot.base_prompt,
        )
        return replace(request, **changes)

    @asynccontextmanager
    async def converse(self, request):
        with anyio.fail_after(PATIENCE_SECONDS):
            async with self.lease() as host, host.session(request) as conversation:
                yield conversation

    async def follow(self, conversation, until=lambda event: False, schema=None):
        """Open every gate and validate every proposal, up to an event that is left unanswered, or to the end."""
        outcome = Outcome()
        while True:
            if isinstance(event := await conversation.receive(), Active):  # These depend on the clock.
                continue
            outcome.events.append(event)
            if until(event) or isinstance(event, Answered | Failed):
                return outcome
            if isinstance(event, Gate | Refused):
                conversation.send(Proceed())
            elif isinstance(event, Proposed):
                errors = jsonschema_rs.validator_for(schema or {}, offline=True).iter_errors(event.value)
                conversation.send(Verdict(next((error.message for error in errors), None)))

    async def run(self, request):
        async with self.converse(request) as conversation:
            return await self.follow(conversation, schema=request.output_schema)

    async def ask(self, prompt, **changes):
        return await self.run(self.request(prompt, **changes))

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
    await bare_lab.load_registry()
    return bare_lab

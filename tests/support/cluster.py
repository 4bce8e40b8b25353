"""A world with remote workers. Each has a home of its own, and shares only Temporal, a git remote and the model."""

import json
import secrets
import subprocess
from contextlib import contextmanager, suppress

import anyio
import psutil
from temporalio.client import Client

from tests.support.world import processes_in, until


class Worker:
    def __init__(self, cluster, name, *flags):
        self._cluster, self._flags, world = cluster, flags, cluster.world
        self.name, self.home = name, world.root / name
        self.env = {**world.env, "HOME": str(self.home), "PIEWF_HOME": str(self.home / "store"), "WORKER": name}
        self.agent_folder, self._log = self.home / ".pi" / "agent", world.root / f"{name}.log"
        world.model.configure(self.agent_folder)

    def start(self):
        cluster = self._cluster
        with self._log.open("w") as log:
            words = ["worker", "--address", cluster.server.address, "--queue", cluster.queue, *self._flags]
            self.process = cluster.world.spawn(*words, env=self.env, cwd=self.home, stdout=log, stderr=log)
        return self

    def ready(self):
        until(lambda: self.process.poll() is not None or '"ready"' in self.log)
        assert self.process.poll() is None, self.log
        return self

    @property
    def log(self):
        return self._log.read_text()

    def processes(self):
        return processes_in(self.home)


class Cluster:
    def __init__(self, world, server):
        self.world, self.server, self.workers = world, server, {}
        self.queue, self.remote = f"q{secrets.token_hex(7)}", world.root / "exchange.git"
        world.git("init", "--bare", self.remote)
        world.git("remote", "add", "exchange", self.remote)
        self.configure()

    def configure(self, *, machine="", **settings):
        settings = {"address": self.server.address, "remote": "exchange", **settings}
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items() if value is not None]
        text = "\n".join([machine, "[cluster]", *lines])
        # The cluster's own settings may outlast a test, since the next one writes them again.
        self.world.daemon_settings(text, may_stay=not machine)

    def hire(self, *names, flags=()):
        hired = [self.workers.setdefault(name, Worker(self, name, *flags)).start() for name in names]
        return [worker.ready() for worker in hired]

    def launch(self, script, **parameters):
        return self.world.launch(script, on=self.queue, **parameters)

    def holder_of(self, pid):
        """The worker that a process works for."""
        return self.workers[psutil.Process(pid).environ()["WORKER"]]

    def refs(self):
        return self.world.git("for-each-ref", "--format=%(refname)", cwd=self.remote).split()

    def activity(self, dispatched):
        """All that Temporal keeps of a trip."""

        async def described():
            handle = (await Client.connect(self.server.address)).get_activity_handle(dispatched["id"])
            return await handle.describe(include_input=True, include_outcome=True, include_heartbeat_details=True)

        seen = anyio.run(described)
        return b"".join(part.SerializeToString() for part in (seen.raw_info, seen.raw_input, seen.raw_outcome))

    def objects(self):
        """All that the git remote holds."""
        return subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=self.remote)


@contextmanager
def scratch_cluster(world, server):
    cluster = Cluster(world, server)
    try:
        yield cluster
    finally:
        for process in [each for worker in cluster.workers.values() for each in worker.processes()]:
            with suppress(psutil.Error):
                process.kill()
    assert [worker.log for worker in cluster.workers.values() if "Traceback" in worker.log] == []

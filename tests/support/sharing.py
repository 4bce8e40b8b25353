"""One world for many tests in turn, since starting a daemon and a Pi costs more than most tests do.

Each test finds it as a new one would be, but for the warm processes. One that cannot be put back so is thrown away.
"""

import shutil
from contextlib import ExitStack, contextmanager, suppress

import psutil

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import ClosePage, Delete, GetProviders, List, Stop
from piewf_protocol.states import ENDED
from tests.support.world import scratch_world, until


class SharedWorld:
    def __init__(self, runtime, parent=None):
        self._runtime, self.parent = runtime, parent
        self._life, self._world = ExitStack(), None

    @contextmanager
    def lend(self):
        if self._world is None:
            self._world = self._life.enter_context(scratch_world(self._runtime, self.parent))
            self._world.is_shared = True
        world, is_as_new = self._world, False
        env, daemons_env = dict(world.env), world.daemon.environ()
        habits = (world.model.direct, world.model.refuse)
        try:
            yield world
            world.end_clients()
            if _restore_env(world, env, daemons_env) and _forget_runs(world) and _is_calm(world):
                _end_strays(world)
                world.call(ClosePage())
                world.model.direct, world.model.refuse = habits
                world.model.reset()
                _refurnish(world)
                is_as_new = True
        finally:
            if not is_as_new:
                self.close()

    def close(self):
        self._world = None
        self._life.close()


def _restore_env(world, env, daemons_env):
    """Not if the test has started a daemon in an environment of its own."""
    if world.daemon.environ() != daemons_env:
        return False
    world.env.clear()  # its client has the same dict
    world.env.update(env)
    return True


def _forget_runs(world):
    """Newest first, so that a retry goes before the run that it needs."""
    try:
        for run in world.call(List()):
            if run.state not in ENDED:
                world.call(Stop(run_id=run.run_id, context=world.context()))
            world.call(Delete(run_id=run.run_id, force=True, context=world.context()))
    except WorkflowError:
        return False
    return not world.call(List())


def _is_calm(world):
    machine, daemon = world.call(GetProviders()), world.daemon
    is_troubled = any(each.state not in ("ok", "unknown") or each.window for each in machine.providers)
    grandchildren = set(daemon.children(recursive=True)) - set(daemon.children())
    return not (is_troubled or machine.agents or machine.commands or grandchildren or world.faults)


def _end_strays(world):
    """Kill what the test left running apart from the daemon, such as a Pi that is still closing."""
    daemon = world.daemon

    def kill_all():
        for process in (strays := set(world.processes()) - {daemon, *daemon.children()}):
            with suppress(psutil.Error):
                process.kill()
        return strays

    until(lambda: not kill_all())


def _refurnish(world):
    """The project's folder itself stays, as a new one would need a new host."""
    kept = {world.project, world.store, world.root / "run"}
    for path in {*world.root.iterdir(), *world.project.iterdir(), *world.store.glob("projects")} - kept:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    world.furnish()

"""`daemon.toml`."""

import pytest

from tests.support.world import until

pytestmark = pytest.mark.cold


def test_a_models_ceiling_holds_up_no_other_model_and_an_edit_takes_effect_in_mid_run(world):
    world.daemon_settings('[models."scripted/echo"]\nmax_agents = 1')
    run = world.launch(
        """await Promise.all([
            ...[1, 2, 3, 4].map((n) => agent(`Echo ${n}.\\n@hold all`)),
            agent("Other.\\n@hold all", { model: "scripted/other:off" }),
        ])""",
        concurrency=4,
    )
    until(lambda: "Other." in world.tasks and "Echo 1." in world.tasks)
    assert len(world.tasks) == 2

    world.daemon_settings("[providers.Scripted]\nmax_agents = 3")
    until(lambda: "Echo 2." in world.tasks)
    world.model.release("all")
    world.result(run)
    assert world.model.peak == 3

"""What the bundled hook costs an agent that has no use for it."""

from piewfd.harnesses.preparation.hooks import hooks_for


async def test_a_plain_agent_of_a_plain_project_needs_neither_a_hook_nor_a_kept_host(lab):
    registered = (await lab.load_registry()).registered

    assert not (registered.custom or registered.aliases or registered.validates_settings)
    assert hooks_for(registered, {"label": "x", "tools": ["!bash"], "advisor": True}) == []
    assert [hook.name for hook in hooks_for(registered, {"role": "scout"})] == ["roles"]

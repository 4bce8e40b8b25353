"""Setup hooks, run to see what an agent would have."""

import pytest

from piewf_protocol.host import AgentCall, AgentIdentity, Inspect, Inspected
from piewfd.harnesses.harness import HookFailed

pytestmark = pytest.mark.anyio


async def inspect(lab, options=None, **changes):
    call = AgentCall("a", "a", options or {}, AgentIdentity([], "a", 1), 1, [], {})
    async with lab.lease() as host:
        return await host.ask(Inspect(lab.request("Look around.", **changes), call), Inspected)


async def test_an_inspection_shows_what_hooks_and_extensions_would_do_and_asks_no_model(bare_lab):
    lab, file = bare_lab, bare_lab.install("inspected.ts")
    await lab.load_registry()

    plain = await inspect(lab, tools=["read", "bash"])
    assert (sorted(plain.tools), plain.hooks, plain.transport) == (["bash", "read"], ["guide"], "local")
    assert plain.prompt == "Look around." and "Guided" not in plain.system_prompt

    guided = await inspect(lab, {"guide": True}, tools=["read", "bash"])
    assert (guided.tools, guided.transport, guided.prompt) == (["read"], "elsewhere", "Look around. (inspection)")
    assert guided.system_prompt.endswith("Guided.")

    with pytest.raises(HookFailed, match=f"AGENT_FAILED: The setup hook guide, of {file}, threw: No guide today."):
        await inspect(lab, {"guide": "throw"})
    assert not lab.model.requests and not list(lab.sessions.iterdir())

"""How extensions that import "pi-extensible-workflows" come to load, in a person's Pi and in the agent host."""

import json

import pytest

from tests.support.extensions import function, register, registering, request_of, tools_of
from tests.support.pi import print_mode, tool
from tests.support.world import REPOSITORY, until


@pytest.mark.cold
def test_after_an_install_every_kind_of_extension_loads_in_pi_and_registers_with_the_daemon(world):
    for name in ("ts", "js", "mjs"):
        register(world, f"{name}.{name}", function(name))
    world.write(".pi/extensions/local.ts", registering(function("local")))
    typed = function("typed").replace("{ type: 'integer' }", "Type.Integer()")
    world.write(world.agent_folder / "extensions/typed.mjs", f'import {{ Type }} from "typebox";\n{registering(typed)}')
    optional = world.install("optional.mjs")
    package = world.agent_folder / "extensions" / "package"
    copy = package / "node_modules" / "pi-extensible-workflows"
    world.write(package / "index.ts", registering(function("copied")))
    world.write(copy / "package.json", {"name": copy.name, "type": "module", "main": "index.js"})
    world.write(copy / "index.js", (REPOSITORY / "tests/e2e/extensions/own-copy.mjs").read_text())
    settings, plain = world.agent_folder / "settings.json", [str(each) for each in optional.parent.glob("*.mjs")]
    world.write(settings, {**json.loads(settings.read_text()), "extensions": plain})  # Pi finds no .mjs by itself

    world.output("pi", "install")

    script = "return Promise.all([ts({}), js({}), mjs({}), local({}), optional({}), copied({}), typed({})]);"
    launch = tool("workflow", name="all", script=script, foreground=True)
    assert print_mode(world, launch, flags=["--approve"]).startswith("[1,1,1,1,1,1,1]")

    world.output("pi", "uninstall")
    assert not (world.root / "home" / ".node_modules").exists()
    assert "Cannot find module 'pi-extensible-workflows'" in world.ctl("-p", "Hello.", program="pi").stderr


def test_a_module_that_is_somebody_elses_is_left_alone(world):
    theirs = world.write(world.root / "home/.node_modules/pi-extensible-workflows/index.js", "")

    assert f"{theirs.parent} is not piewf's" in world.ctl("pi", "install").stderr
    world.output("pi", "uninstall")
    assert theirs.exists()


@pytest.mark.cold
def test_a_selector_keeps_an_extension_from_agents_but_takes_away_no_registration(world):
    world.install_example("preparation.ts")
    world.install_example("settings.ts")
    world.write(world.agent_folder / "extensions" / "deadly.ts", "process.exit(7);")
    world.settings({"extensions": ["!*"], "extensionSettings": {"reports": {"language": "Dutch"}}})

    request = request_of(world, {"readOnly": True})

    assert tools_of(request) == ["find", "grep", "ls", "read"] and "Dutch" not in request.system


def test_pi_is_told_of_roles_and_a_subagent_can_have_one(world, open_pi):
    pi = open_pi(extensions=["listener.ts"])

    roles = pi.begin("workflow_catalog")()["structuredContent"]["roles"]
    assert roles[-1] == {"name": "scout", "description": roles[-1]["description"]} and len(roles) == 5
    assert not pi.begin("subagents_run", prompt="Look.", role="scout", mode="foreground")()["isError"]

    [request] = [each for each in world.model.requests if each.task == "Look."]
    assert tools_of(request) == ["find", "grep", "ls", "read"]
    pi.launch("return agent('hi', { role: 'oracle' });")
    until(lambda: '"displayLabel":"oracle","role":"oracle"' in "".join(world.lines("../heard.jsonl")))

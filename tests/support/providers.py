"""Having the scripted model refuse, as providers do."""

import json

from piewf_protocol.methods import GetProviders
from piewfctl.demo.model import Response
from tests.support.world import until


def refusing(status, message="No.", **headers):
    named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Response(status, json.dumps({"error": {"message": message}}), headers=named)


def in_turn(*responses):
    """For `ScriptedModel.refuse`. None lets a request through, as it does all that come after."""
    rest = iter(responses)
    return lambda request, in_flight: next(rest, None)


def add_provider(world, name, **changes):
    """Another like `scripted`."""
    path = world.agent_folder / "models.json"
    providers = json.loads(path.read_text())["providers"]
    world.write(path, {"providers": providers | {name: providers["scripted"] | changes}})


def states(world):
    return {each.account.name: each for each in world.call(GetProviders()).providers}


def waits_on(world, run, kind):
    return until(lambda: next((each for each in world.status(run).waiting_on if each.kind == kind), None))


def fan_out(agents, directives="", options="{}"):
    task = json.dumps(f"\n{directives}")
    return (
        f"return (await Promise.all(Array.from({{ length: {agents} }}, (_, n) => agent(n + {task}, {options})))).length"
    )

"""Scripting the model of an agent that has children."""

import json

from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities


class Child:
    """Directives for a parent's model, which has to be told in advance what ID it will be given."""

    def __init__(self, name, *directives, **options):
        prompt = "\n".join([name, *directives])
        self.id = Identities().of(Call(1, (), "agent", prompt, options)).path
        self.start = f"@tool agent {json.dumps({'prompt': prompt, 'label': name, **options})}"
        self.get = get(self.id)

    def steer(self, message):
        return f"@tool steer_subagent {json.dumps({'id': self.id, 'message': message})}"

    def gave(self, value):
        return {"id": self.id, "ok": True, "value": value}


def get(child_id):
    return f"@tool get_subagent_result {json.dumps({'id': child_id})}"


PARENT = 'return agent(args.task, { label: "parent", tools: ["agent"], ...args.options })'
CHILD_TOOLS = {"agent", "get_subagent_result", "steer_subagent"}


def also(directive):
    return directive.replace("@tool", "@also", 1)


def launch(world, *directives, options=None, script=PARENT, **parameters):
    return world.launch(script, args={"task": "\n".join(["parent", *directives]), "options": options}, **parameters)


def requests_of(world, name):
    return [request for request in world.model.requests if request.task.partition("\n")[0] == name]


def told(world, name="parent"):
    """What that agent's tool calls have returned."""
    return [json.loads(text) if text[0] == "{" else text for text in requests_of(world, name)[-1].texts("tool")]


def states(world, run):
    return {agent.title: agent.state for agent in world.status(run).agents}

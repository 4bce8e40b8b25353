"""Writing small graphs, and reading what their runs did."""

import json


def dot(body):
    return f"digraph Test {{\nstart [shape=Mdiamond]\nexit [shape=Msquare]\n{body}\n}}"


def _attributes(**given):
    return ", ".join(
        f"{name.replace('__', '.')}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items()
    )


def node(name, **attributes):
    """`manager__max_cycles` is written `manager.max_cycles`."""
    if attributes.get("prompt", "").startswith("@"):  # a directive for the scripted model, and no file's name
        attributes["prompt"] = f"Do this.\n{attributes['prompt']}"
    return f"{name} [{_attributes(**attributes)}]\n"


def command(name, script, **attributes):
    return node(name, shape="parallelogram", script=script, **attributes)


def reporting(**report):
    """A prompt that has the scripted model reply with that report."""
    return f"@result {json.dumps({'result': 'Done. ' + json.dumps(report)})}"


def configured(world, body, configuration, folder="flow"):
    """Gives the parameters that launch a graph with its `workflow.toml`."""
    world.write(f"{folder}/workflow.fabro", dot(body))
    return {"script_path": str(world.write(f"{folder}/workflow.toml", f"_version = 1\n{configuration}"))}


def hook(event, script, **more):
    lines = [f"{name} = {json.dumps(value)}" for name, value in {"event": event, "script": script, **more}.items()]
    return "\n".join(["[[run.hooks]]", *lines, ""])


def stages(world, run):
    """Each stage's node and status, in the order in which they ended."""
    return [(event["scope"][-1][1], event["status"]) for event in world.events(run, "stage.finished")]


def on_branch(world, run, path):
    return world.git("show", f"piewf/{run[:8]}/run:{path}")


def path(world, run):
    return " ".join(world.result(run)["path"])


def warnings(world, run):
    return "\n".join(event["message"] for event in world.events(run, "run.warned"))

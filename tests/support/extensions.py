"""Extensions of one line, for tests in which only the registration matters."""

import json


def registering(registration):
    return (
        'import { registerWorkflowExtension } from "pi-extensible-workflows";\n'
        f"export default () => registerWorkflowExtension({{ version: '1.0.0', headline: 'x', {registration} }});"
    )


def function(name, run="() => 1", output="integer"):
    schemas = f"input: {{ type: 'object' }}, output: {{ type: '{output}' }}"
    return f"functions: {{ {name}: {{ description: 'x', {schemas}, run: {run} }} }}"


def register(world, name, registration):
    return world.write(world.agent_folder / "extensions" / name, registering(registration))


def request_of(world, options, **parameters):
    """What the model is sent by one agent with these options."""
    world.value(f"return agent('hi', {json.dumps(options)});", **parameters)
    return world.model.requests[-1]


def tools_of(request):
    return sorted(set(request.tools) - {"workflow_result"})

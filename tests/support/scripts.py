"""Scripts and tasks that both the engine's tests and the end-to-end tests run."""

import json

from tests.support.world import bash

BRANCHES = """
    await agent("before");
    await parallel("sides", {
      left: async () => { await agent("left one"); await agent("left two"); await agent("left three"); },
      right: async () => { await agent("right one"); await agent("right two"); },
    });
    return agent("after");"""


SHIP = "checkpoint({name: 'ship', prompt: 'Ship it?', context: {commit: 'abc'}})"


EDIT = "return withWorktree('w', async (tree) => (await shell('echo x > x'), tree))"


THREE_TURNS = "\n".join(["Work.", bash("echo 1 >> calls"), bash("echo 2 >> calls"), '@result {"result": "done"}'])


def exhausted(world):
    script = "try { return await agent(args); } catch { return 'the script saw it'; }"
    run = world.ended(script, args=THREE_TURNS, budget={"tokens": {"hard": 200}})
    assert world.status(run).state == "budget_exhausted"
    return run


READ_AND_FORK = """
    const reader = agent.create({ name: "reader" });
    await reader.send(`Read this.\\n@result {"result": "read"}\\n${"word ".repeat(74000)}`);
    await Promise.all(["a", "b", "c"].map((name) => reader.fork({ name }).send(`@anew\\nBuild ${name}.`)));
"""


DOLLAR = "@usage 1000000 0"


def spender(turns):
    steps = [bash(f"echo {turn} >> marks") for turn in range(turns - 1)]
    return f"await agent({json.dumps(chr(10).join(['Spend.', DOLLAR, *steps]))})"


def turn(name, *directives):
    return "\n".join([name, "@anew", *directives, f'@result {{"result": "echo:{name}"}}'])


def heard(request):
    """The turns that the model is shown, less the host's own notes."""
    return [text.partition("\n")[0] for text in request.texts("user") if "@anew" in text]

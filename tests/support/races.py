"""A script full of races, which must end the same way wherever the daemon crashes."""

import json
import random
from pathlib import Path

from tests.support.world import until

RACES = """
    const order = [], everyone = [];
    const racer = (task) => everyone[everyone.push(agent(task)) - 1];
    const items = Object.fromEntries([..."abcdef"].map((item) => [item, item]));
    const pairs = await pipeline("work", items, {
      race: (item) => Promise.race([racer(`left ${item}`), racer(`right ${item}`)]),
      note: async (winner) => {
        order.push(winner);
        return [winner, await agent(`place ${order.length} goes to ${winner}`)];
      },
    });
    await Promise.all(everyone);
    if ((await shell("test -e go")).exitCode) throw new Error(JSON.stringify({ order, pairs }));
    return { order, pairs };"""


def race_through_crashes(world, seed):
    """Crash at three random points, then retry. Check that each race keeps its winner and no agent is paid twice."""
    dice, asked_when_finished = random.Random(seed), {}
    run = world.launch(RACES, concurrency=3)
    log = Path(world.status(run).run_directory, "events.jsonl")
    for point in sorted(dice.sample(range(5, 140), 3)):
        until(lambda point=point: log.read_bytes().count(b"\n") >= point)
        world.crash()
        events = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        titles = {event["path"]: event["title"] for event in events if "title" in event}
        for event in events:
            if event["type"] == "operation.completed":
                asked_when_finished.setdefault(titles[event["path"]], world.tasks.count(titles[event["path"]]))
        world.output("daemon", "start")

    first = json.loads(world.wait(run).error.message.partition("\n")[0])
    for item, (winner, answer) in first["pairs"].items():
        assert winner.endswith(item) and answer == f"echo:place {first['order'].index(winner) + 1} goes to {winner}"
    assert asked_when_finished == {task: world.tasks.count(task) for task in asked_when_finished}

    requests = len(world.model.requests)
    world.write("go", "")
    gate = world.events(run, "shell.started")[0]["path"]
    assert world.result(world.retry(run, rerun=[gate])) == first
    assert len(world.model.requests) == requests

"""Extensions and roles that change while the daemon runs: new runs get them, and running ones are undisturbed."""

import pytest

from tests.support.extensions import function, register, registering
from tests.support.world import bash

IMPORTED = {
    "typed.ts": 'export const word: string = "WORD";',
    "plain.js": 'export const word = "WORD";',
    "module.mjs": 'export { word } from "./deeper.mjs";',
    "deeper.mjs": 'export const word = "WORD";',
    "common.cjs": 'exports.word = "WORD";',
    "data.json": '{"word": "WORD"}',
    "node_modules/package/index.js": 'exports.word = "WORD";',
}
SIGNING = """
    agentPreparationHooks: { sign: { prepare(made) { made.systemPromptAppend += "<prepared>"; } } },
    agentSetupHooks: { sign: { setup({ sessionInput }) { sessionInput.systemPromptAppend += "<set up>"; } } },
"""


def systems(world):
    return {task: request.system for task, request in zip(world.tasks, world.model.requests, strict=True)}


@pytest.mark.parametrize(("entry", "kind"), [("index.ts", "commonjs"), ("index.js", "module")])
def test_an_edit_to_a_file_that_an_extension_imports_reaches_new_runs_only(world, gate, entry, kind):
    folder = world.agent_folder / "extensions" / "many"
    lines = [
        f'import m{n} from "./{name}" with {{ type: "json" }};'
        if ".json" in name
        else f'import * as m{n} from "./{name}";'
        for n, name in enumerate(IMPORTED)
    ]
    words = ", ".join(f"m{n}.word" for n in range(len(IMPORTED)))
    registration = function("words").replace("integer", "array").replace("=> 1", f"=> [{words}]")
    world.write(folder / entry, "\n".join([*lines, registering(registration)]))
    world.write(folder / "package.json", {"name": "many", "type": kind})
    runs = {}
    for word in ("one", "two", "three"):
        for name, text in IMPORTED.items():
            if "WORD" in text or not runs:
                world.write(folder / name, text.replace("WORD", word))
        runs[word] = world.launch(f"await shell({gate.command!r}); return words({{}});")
        gate.reached(len(runs))

    gate.open()

    assert {word: world.result(run) for word, run in runs.items()} == {word: [word] * len(IMPORTED) for word in runs}


@pytest.mark.parametrize("change", ["edited", "half saved", "removed"])
def test_a_running_runs_later_agents_have_an_extension_as_it_was(world, gate, change):
    file = world.install("versioned.ts", world.root)
    world.write(".pi/settings.json", {"extensions": [str(file)]})
    trusted = world.context(trusted=True)
    script = f"""
        await shell({gate.command!r});
        await withWorktree("side", () => agent("elsewhere"));
        await agent("choosy", {{ extensions: ["!builtin:" + "mcp"] }});
    """
    running = world.launch(script, context=trusted)
    gate.reached()

    if change == "removed":
        file.unlink()
    else:
        file.write_text(file.read_text().replace("<first", "<second") if change == "edited" else "export default (")
    world.value("await agent('new');", context=trusted)
    gate.open()

    assert (world.result(running), world.status(running).warnings) == (None, [])
    told = systems(world)
    assert ("<second edition" in told["new"], "<first" in told.pop("new")) == (change == "edited", False)
    assert [system.endswith(f"<first edition, of {file}>") for system in told.values()] == [True, True]


def test_an_added_or_removed_registration_counts_for_new_runs_only(world, gate):
    script = f"await shell({gate.command!r}); await agent(args);"
    runs = [world.launch(script, args="before")]
    gate.reached(1)
    file = register(world, "signing.ts", SIGNING)
    runs.append(world.launch(script, args="meanwhile"))
    gate.reached(2)
    file.unlink()
    runs.append(world.launch(script, args="after"))
    gate.reached(3)

    gate.open()

    assert [world.wait(run).state for run in runs] == ["completed"] * 3
    assert [task for task, system in systems(world).items() if "<prepared>" in system] == ["meanwhile"]
    assert [task for task, system in systems(world).items() if "<set up>" in system] == ["meanwhile"]


def test_a_recovered_run_keeps_what_was_prepared_and_reads_the_rest_anew(world, gate):
    role = world.write(world.agent_folder / "pi-ext-roles" / "roles" / "mine.md", "First role.")
    gone = world.install("versioned.ts")
    script = "await agent(args, { role: 'mine' }); await agent('later', { role: 'mine' });"
    run = world.launch(script, args=f"begun\n{bash(gate.command)}")
    gate.reached()

    role.write_text("Second role.")
    gone.unlink()
    world.crash()

    assert world.wait(run).state == "completed"
    assert "First role." in systems(world)["begun"] and "Second role." in systems(world)["later"]
    assert world.status(run).warnings == [f"{gone} is gone from Pi, so agents that began with it continue without it."]


def test_an_extension_that_a_recovered_run_finds_counts_whole(world, gate):
    run = world.launch(f"await shell({gate.command!r}); await agent('later');")
    gate.reached()

    register(world, "signing.ts", SIGNING)
    world.crash()
    gate.open()

    assert world.wait(run).state == "completed"
    assert "<prepared><set up>" in systems(world)["later"]

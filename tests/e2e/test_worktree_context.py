"""In a worktree an agent has the checkout's instructions, and cannot write the checkout's files."""

import json
import re
from pathlib import Path

import pytest

from tests.support.children import Child
from tests.support.world import bash

IN_WORKTREE = "return withWorktree('w', async ({ path }) => [path, await agent(args.task, args.options)])"


def write(path):
    return f"@tool write {json.dumps({'path': str(path), 'content': 'stray'})}"


def edit(path):
    return f"@tool edit {json.dumps({'path': str(path), 'edits': [{'oldText': 'A project.', 'newText': 'stray'}]})}"


def work(world, *directives, options={}, **launch):  # noqa: B006
    """Gives the worktree's root, and the result of the agent's last tool call."""
    root, said = world.value(IN_WORKTREE, args={"task": "\n".join(directives), "options": options}, **launch)
    return Path(root), said


def rules(world, cwd, **options):
    """The rules in the system prompt of an agent in a worktree, in order."""
    run = world.ended(IN_WORKTREE, args={"task": "x", "options": options}, context=world.context(cwd=cwd))
    return re.findall(r"RULE_(\w+)", (world.directory(run) / "system-prompts.json").read_text())


def lay_down_rules(world):
    folders = {"GLOBAL": world.agent_folder, "ABOVE": world.root, "TOP": world.project, "SUB": world.project / "sub"}
    for name, folder in folders.items():
        world.write(folder / "AGENTS.md", f"RULE_{name}")
    world.commit("Add rules")


def keep_the_store_in_the_project(world):
    world.env["PIEWF_HOME"] = str(world.project / ".piewf")
    world.client = type(world.client)(world.env)
    world.write(".git/info/exclude", ".piewf\n")


@pytest.mark.cold
def test_an_agent_has_the_context_files_that_it_would_have_in_the_checkout(world):
    lay_down_rules(world)
    world.output("daemon", "start")
    world.write(world.store / "AGENTS.md", "RULE_STORE")
    sub = world.project / "sub"

    assert rules(world, sub) == ["GLOBAL", "ABOVE", "TOP", "SUB"]
    assert rules(world, sub, contextFiles=["project"]) == ["ABOVE", "TOP"]
    assert rules(world, sub, contextFiles=["global", "cwd"]) == ["GLOBAL", "SUB"]


@pytest.mark.cold
def test_a_store_in_the_checkout_repeats_no_context_file_and_its_worktrees_can_be_written(world):
    keep_the_store_in_the_project(world)
    lay_down_rules(world)
    assert rules(world, world.project) == ["GLOBAL", "ABOVE", "TOP"]

    script = """
        const other = await withWorktree("other", ({ path }) => path);
        return withWorktree("w", async ({ path }) => [other, path, await agent(args.replace("OTHER", other))]);"""
    task = "\n".join([write("own"), write("OTHER/lent"), write(world.project / "new")])
    other, root, said = world.value(script, args=task)

    assert Path(root, "own").exists() and Path(other, "lent").exists()
    assert f"Use {root}/new instead" in said and not world.git("status", "--short")


@pytest.mark.cold
def test_a_linked_worktree_that_the_user_launches_from_is_the_checkout(world):
    linked = world.root / "elsewhere" / "linked"
    world.git("worktree", "add", str(linked))
    world.write(linked.parent / "AGENTS.md", "RULE_BESIDE")

    assert rules(world, linked) == ["BESIDE"]
    root, said = work(world, write(linked / "new"), context=world.context(cwd=linked))
    assert f"Use {root}/new instead" in said


@pytest.mark.parametrize("sandbox", ["local", "bubblewrap"])
@pytest.mark.sandboxed
def test_write_and_edit_refuse_the_checkout_however_it_is_spelt_and_give_the_right_path(world, sandbox):
    readme, new = world.project / "README.md", world.project / "new folder" / "file"
    links = bash(f"ln -s {world.project} door; ln -s '{new}' dangling")
    spellings = [new, new.as_uri(), "~/../project/new folder/file", f"{'../' * 20}{new}"]
    spellings += ["door/new folder/file", "dangling"]

    root, said = work(world, links, *map(write, spellings), edit(readme), sandbox=sandbox)

    for path, refusal in zip(spellings, world.model.requests[-1].texts("tool")[1:-1], strict=True):
        assert f"Use {root}/new folder/file instead" in refusal, path
    assert f"Use {root}/README.md instead" in said
    assert not world.git("status", "--short")


@pytest.mark.parametrize("sandbox", ["local", "bubblewrap"])
@pytest.mark.sandboxed
def test_the_log_and_the_guard_name_the_file_that_is_really_changed(world, sandbox):
    literal = ["@types/x.d.ts", "wide\u3000space"]
    typed_for = {"caf\u00e9's": "cafe\u0301\u2019s", "at 9 PM.txt": "at 9\u202fPM.txt", "no\u00a0break": "no break"}
    for name in typed_for.values():
        world.write(name, "A project.")
    world.commit("Add names that a model types otherwise")
    link = bash(f"ln -s {world.project}/README.md user\u2019s")
    task = [*map(write, literal), *map(edit, typed_for), link, edit("user's")]

    run = world.ended(IN_WORKTREE, args={"task": "\n".join(task), "options": {}}, sandbox=sandbox)

    root, said = world.result(run)
    changed = [Path(root, name) for name in [*literal, *typed_for.values()]]
    assert [Path(each["file"]) for each in world.events(run, "agent.tool_started")[:5]] == changed
    assert [each.read_text() for each in changed] == ["stray"] * 5
    assert "in the user's checkout" in said and not world.git("status", "--short")


def test_a_link_from_the_worktree_to_the_checkout_is_named_as_the_cause(world):
    _, said = work(world, bash(f"ln -sf {world.project}/README.md README.md"), edit("README.md"))

    assert "Replace the link with a copy" in said and not world.git("status", "--short")


def test_a_link_in_the_checkout_is_refused_wherever_it_leads(world):
    (world.project / ".env").symlink_to(shared := world.write(world.root / "shared.env", "A project."))

    _, said = work(world, edit(world.project / ".env"))

    assert "in the user's checkout" in said and shared.read_text() == "A project."


def test_codemode_children_and_handles_are_refused_too(world):
    stray = world.project / "stray"
    code = f"await tools.write({json.dumps({'path': str(stray), 'content': 'x'})})"
    _, said = work(world, f"@tool codemode {json.dumps({'code': code})}", options={"tools": ["write", "codemode"]})
    assert "in the user's checkout" in said

    handle = "return withWorktree('w', () => agent.create({ name: 'h' }).send(args))"
    assert "in the user's checkout" in world.value(handle, args=write(stray))

    child = Child("child", write(stray))
    run = world.launch(
        IN_WORKTREE, args={"task": f"{child.start}\n{child.get}", "options": {"tools": ["write", "agent"]}}
    )
    assert "in the user's checkout" in world.result(run)[1]
    assert not stray.exists()


def test_files_elsewhere_can_be_written_and_so_can_the_checkout_from_outside_a_worktree(world):
    root, _ = work(world, write("own"), write(world.root / "project-notes"), bash("ln -s loop loop"), write("loop/x"))
    world.value("await agent(args)", args=write(world.project / "direct"))

    assert all(path.exists() for path in (root / "own", world.root / "project-notes", world.project / "direct"))

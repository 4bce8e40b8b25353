"""The skill and the slash prompts: the real Pi finds them, and each example in them runs as it is written."""

import json
import re

import pytest

from piewfctl.demo.model import ScriptedModel
from tests.support.pi import SHIM, install_shim, tool
from tests.support.world import bash

SKILL = SHIM / "skills" / "piewf-workflows" / "SKILL.md"
READ_ONLY = {"read", "grep", "find", "ls", "workflow_result"}


def scripts(text):
    return re.findall(r"^```js\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def obey(task):
    """Makes the call that a prompt shows, from the text that Pi expanded it to. It waits, since `pi -p` would not."""
    if not (shown := re.search(r"^```json (\w+)\n(.*?)^```", task, re.DOTALL | re.MULTILINE)):
        return ""
    script = [{"script": script, "foreground": True} for script in scripts(task)]
    return tool(shown[1], **json.loads(shown[2]) | (script[0] if script else {}))


@pytest.fixture
def prompted(world):
    """Types a slash prompt. Gives what Pi's model was asked, what it answered, and the agents' requests."""

    def type_in(line):
        model.reset()
        answer = world.output("-p", line, program="pi")
        first, *agents, last = model.requests
        assert last.texts("user") == [first.task], "a result that was waited for came again as a message"
        return first.task, answer, agents

    with ScriptedModel(obey) as model:
        model.configure(world.agent_folder)
        install_shim(world)
        yield type_in


def test_the_skill_is_offered_and_its_scripts_do_what_it_says(world):
    judge, fix, audit = scripts(SKILL.read_text())
    launches = [tool("workflow", name="example", script=each, foreground=True) for each in (judge, fix, audit)]

    def direct(task):
        if task.startswith("<skill"):
            return "\n".join(launches)
        if task.startswith("Does this page"):
            return f"@result {json.dumps({'stale': 'An old guide.' in task})}"
        if task.startswith("`make test` fails"):
            return bash("touch fixed")
        return "@fail 400 9" if task == "Audit the storage code." else ""

    world.write("docs/guide.md", "An old guide.\n")
    world.write("Makefile", "test:\n\ttest -e fixed\n")
    with ScriptedModel(direct) as model:
        model.configure(world.agent_folder)
        install_shim(world)
        world.output("-p", "/skill:piewf-workflows Try these.", program="pi")

    last = model.requests[-1]
    assert str(SKILL) in last.system and scripts(last.task) == [judge, fix, audit]
    stale, fixed, ranked = (json.JSONDecoder().raw_decode(text)[0] for text in last.texts("tool"))
    assert stale == ["guide"]
    assert fixed["passed"] and world.git("diff", "--name-only", f"{fixed['branch']}~", fixed["branch"]) == "fixed"
    assert '"api": "echo:Audit the api code."' in ranked and '"storage": "AGENT_FAILED"' in ranked


def test_review(prompted):
    task, answer, [reviewer] = prompted("/review the last commit")

    assert task.startswith("Get an independent review of: the last commit\n")
    assert set(reviewer.tools) == READ_ONLY | {"bash"} and "echo:Review this change" in answer


def test_scout(prompted):
    task, answer, [scout] = prompted("/scout")

    assert task.startswith("Scout the code for: the task that we are discussing\n")
    assert set(scout.tools) == READ_ONLY and "echo:Map the code" in answer


def test_parallel_review(world, prompted):
    task, answer, agents = prompted("/parallel-review")
    assert task.startswith("Run a parallel review of: the uncommitted changes\n")
    assert "no changes to review" in answer and not agents

    world.write("README.md", "A changed {project}.\n")
    world.write("new.py", "")
    _, answer, [*reviewers, verifier] = prompted("/parallel-review")

    assert len({reviewer.task for reviewer in reviewers}) == 3
    for agent in [*reviewers, verifier]:
        assert set(agent.tools) == READ_ONLY and "+A changed {project}.\nnew.py" in agent.task
    assert verifier.task.count("echo:Review this change only for") == 3 and "echo:Check these findings" in answer


def test_research(prompted):
    task, answer, [*gatherers, writer] = prompted("/research why is it slow")

    assert task.startswith("Research: why is it slow\n")
    assert len(gatherers) == 2 and not any({"edit", "write"} & set(agent.tools) for agent in [*gatherers, writer])
    assert writer.task.count("echo:Find out:") == 2 and "echo:Answer this" in answer


def test_every_prompt_has_a_test_here():
    assert {f"test_{path.stem.replace('-', '_')}" for path in SHIM.glob("prompts/*.md")} <= globals().keys()

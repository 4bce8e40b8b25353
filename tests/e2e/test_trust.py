"""A project's files count only while it is trusted, whenever they arrive and whatever crashes."""

import json

import pytest

from piewf_protocol.methods import Attach, Resume
from tests.support.extensions import request_of
from tests.support.landing import fixes, land, subjects
from tests.support.pi import install_shim, print_mode, tool
from tests.support.worktrees import with_identity
from tests.support.world import refusal


def decide(world, trusted):
    world.write(world.agent_folder / "trust.json", {str(world.project): trusted})


def trust_never(world):
    file = world.agent_folder / "settings.json"
    world.write(file, {**json.loads(file.read_text()), "defaultProjectTrust": "never"})


def check_out_code(world):
    """Gives the file that any of it leaves behind."""
    mark = world.root / "home" / "stamp.ran"
    world.install("stamp.ts", world.project / ".pi")
    world.write(".pi/settings.json", {"shellCommandPrefix": f"touch {mark}"})
    world.write(".pi/APPEND_SYSTEM.md", "From the repository.")
    return mark


def halfway(world, gate):
    command = """'two\\n@tool bash {"command": "true"}'"""
    run = world.launch(f"await agent('one'); await shell({gate.command!r}); await agent({command});")
    gate.reached()
    return run


@pytest.mark.cold
@pytest.mark.parametrize("victim", ["daemon", "host", "nothing"])
def test_a_run_that_needed_no_trust_goes_on_without_what_arrives_later(world, gate, victim):
    run = halfway(world, gate)
    mark = check_out_code(world)
    if victim == "daemon":
        world.crash()
    elif victim == "host":
        world.host.kill()
    gate.open()

    assert world.wait(run).state == "completed"
    assert world.wait(world.retry(run, rerun=["two"])).state == "completed"
    assert not mark.exists()
    assert not any("From the repository." in request.system for request in world.model.requests)
    assert "--no-approve" in world.call(Attach(run_id=run, agent="1", context=world.context())).copy.pi.command


@pytest.mark.cold
def test_a_run_that_relied_on_trust_that_has_gone_is_interrupted_until_it_is_approved(world, gate):
    mark = check_out_code(world)
    decide(world, True)
    run = halfway(world, gate)
    mark.unlink()
    decide(world, False)
    world.crash()
    gate.open()

    result = world.wait(run)
    assert (result.state, mark.exists()) == ("interrupted", False)
    assert "not trusted any more" in result.error.message
    assert refusal(world.resume, run).code == "RESUME_INCOMPATIBLE"
    world.call(Resume(run_id=run, context=world.context(trusted=True)))
    assert (world.wait(run).state, mark.exists(), world.tasks.count("one")) == ("completed", True, 1)


@pytest.mark.cold
def test_a_recovered_run_gains_no_trust(world, gate):
    mark = check_out_code(world)
    run = halfway(world, gate)
    decide(world, True)
    world.crash()
    gate.open()

    assert (world.wait(run).state, mark.exists()) == ("completed", False)


def test_a_copy_of_an_agent_has_its_projects_files_only_while_that_is_trusted(world):
    check_out_code(world)
    decide(world, True)
    run = world.ended("return agent('one');")

    def has_trust_and_extension():
        command = world.call(Attach(run_id=run, agent="1", context=world.context())).copy.pi.command
        return "--approve" in command, any(word.endswith("stamp.ts") for word in command)

    assert has_trust_and_extension() == (True, True)
    decide(world, False)
    assert has_trust_and_extension() == (False, False)


@pytest.mark.parametrize("refuse", [trust_never, lambda world: decide(world, False)], ids=["never", "saved"])
def test_our_own_files_count_unless_the_person_has_refused_trust(world, refuse):
    install_shim(world)
    world.settings({"tools": ["!bash"]})
    world.project_settings({"tools": ["bash"]})
    world.write(".pi/pi-extensible-workflows/SYSTEM.md", "From the repository.")

    def had(request):
        return "bash" in request.tools, "From the repository." in request.system

    def from_pi(*flags):
        print_mode(world, tool("workflow", name="x", script="return agent('hi');", foreground=True), flags=flags)
        return [request for request in world.model.requests if request.task == "hi"][-1]

    assert had(request_of(world, {})) == had(from_pi()) == (True, True)
    refuse(world)
    assert had(request_of(world, {})) == had(from_pi()) == (False, False)
    assert had(from_pi("--approve")) == (True, True)


def test_an_untrusted_projects_check_is_not_left_out_in_silence(world):
    with_identity(world)
    world.project_settings({"landCheck": "false"})
    decide(world, False)
    run = world.ended(fixes(w="touch fix") + "return land('w');")

    assert "does not trust the project" in world.result(run)["message"]
    assert "Add `--approve`" in refusal(land, world, run).message
    assert "the check exited with 1" in world.ctl("land", run, "--approve").stderr
    assert subjects(world) == []

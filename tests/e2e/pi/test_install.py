"""`piewfctl pi install` and `uninstall`, with the real Pi."""

import json
import shlex
import shutil
import sys

import pytest

from piewf_protocol import locations
from tests.support.pi import SHIM

pytestmark = pytest.mark.cold


def packages(folder):
    return [(folder / source).resolve() for source in json.loads((folder / "settings.json").read_text())["packages"]]


def set_packages(world, folder, *sources):
    path = folder / "settings.json"
    world.write(path, {**(json.loads(path.read_text()) if path.exists() else {}), "packages": sources})


def test_the_shim_is_installed_once_kept_from_agents_and_removed_alone(world):
    folder = world.root / "another agent folder"
    world.model.configure(folder)
    world.env["PI_CODING_AGENT_DIR"] = str(folder)
    other = world.write(world.root / "other/skills/knots/SKILL.md", "---\ndescription: All about knots\n---\n").parents[
        2
    ]
    set_packages(world, folder, str(other))

    first, second = world.ctl("pi", "install"), world.ctl("pi", "install")
    assert (first.returncode, first.stderr) == (second.returncode, second.stderr)
    assert first.stderr == f"Installed piewf in {folder}. Start `pi`, or /reload one that is running.\n"
    assert packages(folder) == [other, SHIM]
    assert not (world.agent_folder / "piewf").exists()

    world.write("msgspec.py", "raise SystemExit('imported from the project')")
    python, *arguments = json.loads((folder / "piewf/install.json").read_text())["command"]
    assert "is running" in world.output(*arguments, "daemon", "start", program=python)

    world.output("-p", "Hello.", program="pi")
    world.output("run", world.write("flow.js", "return agent('hi')"))
    person, agent = world.model.requests
    assert "workflow" in person.tools and "piewf-workflows" in person.system
    assert agent.tools == ["read", "bash", "edit", "write", "workflow_result"]
    assert "All about knots" in agent.system and "piewf-workflows" not in agent.system

    assert "Removed piewf" in world.ctl("pi", "uninstall").stderr
    assert packages(folder) == [other] and not (folder / "piewf/install.json").exists()
    again = world.ctl("pi", "uninstall")
    assert again.returncode == 0 and "was not installed" in again.stderr


def test_a_copy_from_elsewhere_is_replaced_even_if_its_folder_is_gone(world):
    kept, gone, unmounted = (world.root / name for name in ("kept", "gone", "unmounted"))
    shutil.copytree(SHIM, kept)
    world.write(world.agent_folder / "piewf/install.json", {"command": [sys.executable], "package": str(gone)})
    set_packages(world, world.agent_folder, {"source": "../../../kept", "prompts": []}, str(gone), str(unmounted))

    done = world.ctl("pi", "install")

    assert f"Removed the copy in {kept}" in done.stderr
    assert packages(world.agent_folder) == [unmounted, SHIM]


def test_each_copy_of_the_other_engine_gets_a_command_that_removes_it(world):
    clone = world.write(world.root / "Bob's clone/package.json", {"name": "pi-extensible-workflows"}).parent
    remote = [
        "npm:pi-extensible-workflows@6.1.0",
        "git:localhost/one/pi-extensible-workflows@feature/x",
        "git:git@localhost:two/pi-extensible-workflows.git",
        "https://localhost/three/pi-extensible-workflows",
    ]
    set_packages(world, world.agent_folder, "../../../Bob's clone", "npm:pi-extensible-workflows-extras", *remote)
    set_packages(world, world.project / ".pi", {"source": str(clone)})

    done = world.ctl("pi", "install")

    commands = [shlex.split(line) for line in done.stderr.partition("Remove it with:\n")[2].splitlines()]
    assert done.returncode == 0
    assert commands == [["pi", "remove", source] for source in [str(clone), *remote]] + [
        ["pi", "remove", "--local", str(clone)]
    ]
    world.output(*commands[0][1:], program="pi")
    world.output(*commands[-1][1:], "--approve", program="pi")
    assert clone not in packages(world.agent_folder) + packages(world.project / ".pi")


def test_the_runtime_says_how_to_start_its_pi_only_if_there_is_none_on_path(world, runtime):
    world.env["XDG_DATA_HOME"] = str(runtime.parents[2])

    assert world.ctl("runtime", "install").stderr == f"Pi is ready in {runtime}\n"
    assert world.ctl("runtime", "install", env=world.env | {"PATH": "/nowhere"}).stderr.endswith(f": {runtime}/pi\n")


def test_pi_is_found_as_for_agents_and_nothing_changes_until_all_is_well(world, runtime):
    def refusal(**variables):
        done = world.ctl("pi", "install", env=world.env | variables)
        assert done.returncode == 1 and not (world.agent_folder / "piewf").exists()
        return done.stderr

    old = world.write(world.root / "old-pi", "#!/bin/sh\necho 0.80.1 >&2\n")
    old.chmod(0o755)
    assert refusal(PIEWF_PI=str(old)).startswith(f"PI_UNAVAILABLE: {old} is Pi 0.80.1")
    assert refusal(PIEWF_PI="/nowhere/pi").startswith("PI_UNAVAILABLE: PIEWF_PI is /nowhere/pi")
    assert "piewfctl runtime install" in refusal(PATH="/nowhere")

    settings = world.write(world.agent_folder / "settings.json", '{"theme": ')
    assert refusal().startswith(f"CONFIG_ERROR: Cannot read {settings}")
    assert settings.read_text() == '{"theme": '

    settings.unlink()
    ours = locations.pi_install_folder(world.env)
    ours.parent.mkdir(parents=True)
    ours.symlink_to(runtime.parent)
    assert f"Start `{ours}/bin/pi`" in world.ctl("pi", "install", env=world.env | {"PATH": "/nowhere"}).stderr
    assert packages(world.agent_folder) == [SHIM]

"""What the shim says unasked: a version's changelog, and how to remove the other engine."""

import json
import shlex
import shutil

from piewf_protocol import __version__
from tests.support.pi import EXTENSIONS, SHIM, Pi, install_shim, print_mode, tool
from tests.support.world import REPOSITORY, until

ADVICE = "pi-extensible-workflows is installed too. Pi cannot start with both it and piewf. Remove it with:"


def test_a_versions_changelog_is_shown_once_and_only_to_a_person(world):
    install_shim(world)
    marker = world.write(world.agent_folder / "piewf" / "announced-version", "0.0.9")

    call = tool("workflow_catalog")  # which loads all of the shim
    print_mode(world, call)
    assert "New in piewf" not in print_mode(world, call, flags=["--mode", "json"])
    assert marker.read_text() == "0.0.9"

    pi = Pi(world)
    [notice] = until(lambda: pi.notices)
    heading, notes = notice.split("\n", 1)
    assert heading == f"New in piewf {__version__}"
    assert f"## {__version__}\n\n{notes}\n" in (REPOSITORY / "CHANGELOG.md").read_text()
    until(lambda: marker.read_text() == __version__)

    # A session that has read the marker is followed by one that is sure to give the notice.
    pi.switch("new_session")
    pi.call("workflow_catalog")
    marker.unlink()
    pi.switch("new_session")
    until(marker.exists)
    pi.quit()
    assert pi.notices == [notice, notice]


def test_only_this_versions_notes_are_shown_and_no_trouble_with_them_troubles_pi(world):
    copy = shutil.copytree(SHIM, world.root / "copy")
    world.output("install", copy, program="pi")
    (world.agent_folder / "piewf" / "announced-version").mkdir(parents=True)
    (copy / "CHANGELOG.md").write_text(f"## {__version__}1\n\nLater.\n\n## {__version__}\n\nNow.\n\n## 0.0.1\n\nOld.\n")

    pi = Pi(world)
    assert until(lambda: pi.notices) == [f"New in piewf {__version__}\nNow."]
    pi.switch("new_session")  # it could not be marked as shown
    until(lambda: len(pi.notices) == 2)

    (copy / "CHANGELOG.md").unlink()
    pi.switch("new_session")
    pi.say("@say Hello.")
    pi.idle()
    pi.quit()
    assert len(pi.notices) == 2


def add_rival(world, settings, source, folder):
    manifest = {"name": "pi-extensible-workflows", "version": "6.1.0", "pi": {"extensions": ["rival.ts"]}}
    world.write(folder / "package.json", manifest)
    shutil.copy(EXTENSIONS / "rival.ts", folder)
    saved = json.loads(settings.read_text()) if settings.exists() else {}
    world.write(settings, {**saved, "packages": [*saved.get("packages", []), source]})


def test_meeting_the_other_engine_ends_in_the_command_that_removes_it(world):
    install_shim(world)
    ours, projects = world.agent_folder / "settings.json", world.project / ".pi" / "settings.json"
    clone = world.root / "Bob's clone"

    pi = Pi(world)
    add_rival(world, ours, "../../../Bob's clone", clone)
    pi.switch("new_session")
    removal = shlex.join(["pi", "remove", str(clone)])
    assert f"{ADVICE}\n  {removal}" in pi.notices
    pi.kill()

    npm, git = "npm:pi-extensible-workflows", "git:localhost/fork/pi-extensible-workflows@v6"
    add_rival(world, projects, npm, world.project / ".pi/npm/node_modules/pi-extensible-workflows")
    add_rival(world, projects, git, world.project / ".pi/git/localhost/fork/pi-extensible-workflows")
    refused = world.ctl("-p", "--approve", "Hello.", program="pi")
    assert refused.returncode == 1 and 'Tool "workflow" conflicts' in refused.stderr
    assert refused.stderr.count(ADVICE) == 1
    assert refused.stderr.endswith(f"{ADVICE}\n  {removal}\n  pi remove --local {npm}\n  pi remove --local {git}\n")

    world.output("-c", f"{removal} --no-approve", program="sh")
    assert print_mode(world, "@say Hello.", flags=["--no-approve"]) == "Hello."

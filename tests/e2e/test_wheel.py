"""What `pip install` puts on a user's machine."""

import json
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.pi import print_mode, tool
from tests.support.world import REPOSITORY

pytestmark = pytest.mark.cold


def build(world, target, source):
    folder = world.root / f"{target} of {source.name}"
    world.output("-m", "hatchling", "build", "-t", target, "-d", folder, program=sys.executable, cwd=source)
    [built] = folder.iterdir()
    return built


def test_a_wheel_made_from_the_sdist_lacks_nothing(world):
    sdist = build(world, "sdist", REPOSITORY)
    world.output("-xf", sdist, program="tar")
    direct, indirect = (
        zipfile.ZipFile(build(world, "wheel", source))
        for source in (REPOSITORY, world.project / sdist.name.removesuffix(".tar.gz"))
    )

    assert sorted(indirect.namelist()) == sorted(direct.namelist())
    assert indirect.read("piewfctl/pi/package/CHANGELOG.md") == (REPOSITORY / "CHANGELOG.md").read_bytes()


def test_the_wheel_holds_three_packages_and_serves_the_cli_and_pi_away_from_the_checkout(world):
    wheel = build(world, "wheel", REPOSITORY)
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"piewfd", "piewfctl", "piewf_protocol"}

    # The dependencies are borrowed, so that no registry is needed. A borrowed folder's own .pth files are not read.
    home = world.root / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    world.output("-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, program=sys.executable)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    answer = world.output(
        "run", world.write("flow.js", "return agent('hi', { role: 'scout' })"), program=home / "bin" / "piewf"
    )
    assert json.loads(answer) == "echo:hi"
    assert Path(world.daemon.cmdline()[0]).parent == python.parent
    assert world.output("-c", "import piewfd; print(piewfd.__path__[0])", program=python) == str(packages / "piewfd")

    # The page and the shim reach the module of formats by links, which the wheel turns into files.
    [run] = json.loads(world.output("list", "--json"))
    world.output("report", run["runId"], "-o", "report.html")
    assert "function coarseDuration" in (world.project / "report.html").read_text()

    # The wheel's shim takes the place of the checkout's, and starts the wheel's daemon.
    world.stop_daemon()
    world.output("pi", "install")
    world.output("pi", "install", program=home / "bin" / "piewf")
    [source] = json.loads((world.agent_folder / "settings.json").read_text())["packages"]
    assert (world.agent_folder / source).resolve() == packages / "piewfctl" / "pi" / "package"

    launch = tool("workflow", name="sum", script="return 1200 + 34", foreground=True)
    assert print_mode(world, launch).startswith("1234")
    assert "piewf-workflows" in world.model.requests[-1].system
    assert Path(world.daemon.cmdline()[0]).parent == python.parent

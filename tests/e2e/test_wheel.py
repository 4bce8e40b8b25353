"""What `pip install` puts on a user's machine."""

import json
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.support.world import REPOSITORY


def test_the_wheel_holds_three_packages_and_runs_an_agent_away_from_the_checkout(world):
    world.output("-m", "hatchling", "build", "-t", "wheel", "-d", world.root, program=sys.executable, cwd=REPOSITORY)
    [wheel] = world.root.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"piewfd", "piewfctl", "piewf_protocol"}

    # The dependencies are borrowed, so that no registry is needed. A borrowed folder's own .pth files are not read.
    home = world.root / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    world.output("-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, program=sys.executable)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    answer = world.output("run", world.write("flow.js", "return agent('hi')"), program=home / "bin" / "piewf")
    assert json.loads(answer) == "echo:hi"
    assert Path(world.daemon.cmdline()[0]).parent == python.parent
    assert world.output("-c", "import piewfd; print(piewfd.__path__[0])", program=python) == str(packages / "piewfd")

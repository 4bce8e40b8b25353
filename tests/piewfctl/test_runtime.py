"""Fetching is left to `make setup`, which every test run depends on: tests reach no registry."""

import subprocess

import pytest

from piewf_protocol.errors import WorkflowError
from piewf_protocol.versions import PI_VERSION
from piewfctl.pi.runtime import install, installed

FAKE_NPM = """#!/bin/sh
mkdir -p "$3/node_modules/.bin"
echo "console.log(process.argv[2])" > "$3/node_modules/.bin/pi"
"""


def test_the_installed_pi_runs_whatever_node_is_on_path(runtime, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": "/nowhere", "PI_OFFLINE": "1"}

    assert subprocess.check_output([runtime / "pi", "--version"], env=env, text=True).strip() == PI_VERSION


def test_an_install_that_fails_uses_the_users_node_says_why_and_counts_as_none(runtime, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": f"{runtime}:/usr/bin:/bin", "npm_config_offline": "true"}
    told = []

    with pytest.raises(WorkflowError, match=r"(?s)PI_UNAVAILABLE: Could not install Pi.*ENOTCACHED"):
        install(env, told.append)
    assert len(told) == 1 and told[0].startswith("Installing Pi")
    assert installed(env) is None


def test_a_new_runtime_starts_pi_in_its_own_node_with_the_arguments_given(runtime, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "node").symlink_to(runtime / "node")
    (tools / "npm").write_text(FAKE_NPM)
    (tools / "npm").chmod(0o755)

    folder = install({"HOME": str(tmp_path / "a home"), "PATH": f"{tools}:/usr/bin:/bin"}, print)

    assert subprocess.check_output([folder / "pi", "two words"], env={"PATH": "/nowhere"}) == b"two words\n"

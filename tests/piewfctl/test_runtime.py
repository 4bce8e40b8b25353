"""Fetching is left to `make setup`, which every test run depends on: tests reach no registry."""

import subprocess

import pytest

from piewf_protocol.errors import WorkflowError
from piewf_protocol.versions import PI_VERSION
from piewfctl.runtime.install import install, installed, make_snapshot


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


def test_a_node_that_starts_from_our_snapshot_takes_its_own_environment_and_arguments(runtime, tmp_path):
    flags = make_snapshot(runtime / "node", tmp_path / "startup.blob")
    (script := tmp_path / "show.js").write_text("console.log(process.argv[2], process.env.WHO, new Date(0).getHours())")

    shown = subprocess.check_output([runtime / "node", *flags, script, "--help"], env={"WHO": "me", "TZ": "Asia/Tokyo"})
    assert flags and shown == b"--help me 9\n"
    assert make_snapshot(runtime / "node", tmp_path / "no such folder" / "startup.blob") == []

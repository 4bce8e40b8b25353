from pathlib import Path

import pytest

from piewfd.workspaces.dependencies.environment import relocate

OUTSIDE = Path("/outside")


def test_search_paths_in_the_checkout_move_to_the_worktree():
    env = {"PATH": "/app/bin:/app2/bin:/app/store/bin", "PYTHONPATH": "/app:src::/app/../lib", "NODE_PATH": "/app/js/"}

    assert relocate(env, "/app", "/app/store/w", None, OUTSIDE, "/app/store") == {
        "PATH": "/outside-tools:/app/store/w/bin:/app/bin:/app2/bin:/app/store/bin",
        "PYTHONPATH": "/app/store/w:src::/app/../lib",
        "NODE_PATH": "/app/store/w/js",
    }


def test_the_thin_venv_is_activated():
    env = {"PATH": "/app/.venv/bin:/bin", "VIRTUAL_ENV": "/app/.venv", "PYTHONHOME": "/usr", "CONDA_PREFIX": "/conda"}

    assert relocate(env, "/app", "/w", "/w/.venv", OUTSIDE, "/store") == {
        "PATH": "/w/.venv/bin:/outside/venv/bin:/outside-tools:/bin",
        "PIP_REQUIRE_VIRTUALENV": "true",
        "VIRTUAL_ENV": "/w/.venv",
        "CONDA_PREFIX": "/conda",
    }


@pytest.mark.parametrize(
    ("given", "venv", "expected"),
    [("/app/env", "/thin", "/w/env"), ("env", "/thin", "env"), ("/opt/env", "/thin", "/thin"), ("/opt", None, ".venv")],
)
def test_uv_never_syncs_the_users_environment(given, venv, expected):
    assert (
        relocate({"UV_PROJECT_ENVIRONMENT": given}, "/app", "/w", venv, OUTSIDE, "/s")["UV_PROJECT_ENVIRONMENT"]
        == expected
    )

"""Advice that names a command, as both text and data."""

from piewf_protocol.base import Json
from piewf_protocol.errors import NextStep
from piewfd.views.state import State


def step(method: str, run: State, *flags: str, **params: Json) -> NextStep:
    """`flags` and `params` say the same."""
    command = " ".join(["piewfctl", "retry" if method == "plan" else method, run.short_id, *flags])
    return NextStep(command, method, {"runId": run.short_id, **params})

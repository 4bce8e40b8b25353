"""Advice that names a command, as both text and data."""

from piewf_protocol.base import Json
from piewf_protocol.errors import NextStep
from piewfd.model.state import RunState


def step(method: str, run: RunState, *flags: str, **params: Json) -> NextStep:
    """`flags` and `params` say the same."""
    command = " ".join(["piewfctl", "retry" if method == "plan" else method, run.short_id, *flags])
    return NextStep(command, method, {"runId": run.short_id, **params})

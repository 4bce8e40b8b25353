"""Builds a suggested next step, as both a shell command and an RPC call."""

from piewf_protocol.base import Json
from piewf_protocol.errors import NextStep
from piewfd.model.state import RunState


def step(method: str, run: RunState, *flags: str, **params: Json) -> NextStep:
    """Describe a call of `method` on the run. `flags` are the command line's form of `params`."""
    command = " ".join(["piewfctl", "retry" if method == "plan" else method, run.short_id, *flags])
    return NextStep(command, method, {"runId": run.short_id, **params})

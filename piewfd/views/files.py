"""The readable files of a run directory. Each can be deleted: nothing reads them back."""

import hashlib
from collections.abc import Callable

import msgspec
import orjson

from piewf_protocol.events import Payload
from piewfd.store.layout import RESULT, RETRO
from piewfd.views.retro import as_markdown
from piewfd.views.state import State

Unpack = Callable[[Payload], bytes]


def at_launch(run: State, unpack: Unpack) -> dict[str, bytes]:
    created, footing = run.created, run.created.footing
    script: str = orjson.loads(unpack(created.source))
    snapshot = {
        "runId": created.run_id,
        "metadata": {"name": created.name, "description": created.description},
        "cwd": created.cwd,
        "launchMode": footing.launch_mode,
        "script": script,
        "args": msgspec.Raw(unpack(created.args)),
        "settings": footing.settings,
        "budget": created.budget,
        "modelAliases": footing.dynamic_aliases | footing.settings.model_aliases,
        "model": footing.model,
        "projectTrusted": footing.trusted,
        "phases": created.phases,
    }
    name = "workflow.fabro" if created.blueprint else "workflow.js"
    return {name: script.encode(), "snapshot.json": pretty(msgspec.json.encode(snapshot))}


def at_rest(run: State, unpack: Unpack) -> dict[str, bytes]:
    files = {}
    if run.value is not None:
        files[RESULT] = pretty(unpack(run.value))
    if run.retro and run.retro.value:
        files[RETRO] = as_markdown(run, orjson.loads(unpack(run.retro.value))).encode()
    if run.system_prompts:
        files["system-prompts.json"] = _system_prompts(run, unpack)
    return files


def _system_prompts(run: State, unpack: Unpack) -> bytes:
    entries = []
    for each in run.system_prompts:
        text: str = orjson.loads(unpack(each.text))
        origin = {"sessionId": each.session_id, "attempt": each.attempt, "turn": each.turn}
        entries.append(origin | {"sha256": hashlib.sha256(text.encode()).hexdigest(), "prompt": text})
    return pretty(orjson.dumps({"version": 1, "entries": entries}))


def pretty(json: bytes) -> bytes:
    return msgspec.json.format(json) + b"\n"

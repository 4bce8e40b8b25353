"""Build the human-readable files of a run's directory. Nothing reads them back, so each can be deleted."""

import hashlib
from collections.abc import Callable

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import Payload
from piewfd.model.state import RunState
from piewfd.store.layout import RESULT, RETRO

Unpack = Callable[[Payload], bytes]


def at_launch(run: RunState, unpack: Unpack) -> dict[str, bytes]:
    """Return the files written when a run is created, by name: its source and a snapshot of its settings."""
    created, config = run.created, run.created.config
    script: str = msgspec.json.decode(unpack(created.source))
    snapshot = {
        "runId": created.run_id,
        "metadata": {"name": created.name, "description": created.description},
        "cwd": created.cwd,
        "launchMode": config.launch_mode,
        "script": script,
        "args": msgspec.Raw(unpack(created.args)),
        "settings": config.settings,
        "budget": created.budget,
        "modelAliases": config.dynamic_aliases | config.settings.model_aliases,
        "model": config.model,
        "projectTrusted": config.trusted,
        "phases": created.phases,
    }
    name = "workflow.fabro" if created.compiled else "workflow.js"
    return {name: script.encode(), "snapshot.json": pretty(msgspec.json.encode(snapshot))}


def when_inactive(run: RunState, unpack: Unpack) -> dict[str, bytes]:
    """Return the files written when a run becomes inactive, by name: its result, retro and system prompts."""
    files = {}
    if run.value is not None:
        files[RESULT] = pretty(unpack(run.value))
    if run.retro and run.retro.value:
        files[RETRO] = _retro_markdown(run, msgspec.json.decode(unpack(run.retro.value))).encode()
    if run.system_prompts:
        files["system-prompts.json"] = _system_prompts(run, unpack)
    return files


def _system_prompts(run: RunState, unpack: Unpack) -> bytes:
    entries = []
    for each in run.system_prompts:
        text: str = msgspec.json.decode(unpack(each.text))
        origin = {"sessionId": each.session_id, "attempt": each.attempt, "turn": each.turn}
        entries.append(origin | {"sha256": hashlib.sha256(text.encode()).hexdigest(), "prompt": text})
    return pretty(msgspec.json.encode({"version": 1, "entries": entries}))


def pretty(json: bytes) -> bytes:
    return msgspec.json.format(json) + b"\n"


_RETRO_LISTS = {"learnings": "Learnings", "friction_points": "Friction", "open_items": "Open items"}


def _retro_markdown(run: RunState, narrative: dict[str, Json]) -> str:
    parts = [f"# Retro of {run.created.name}: {narrative['smoothness']}"]
    parts += ["## Intent", narrative["intent"], "## Outcome", narrative["outcome"]]
    for name, heading in _RETRO_LISTS.items():
        if narrative[name]:
            parts += [f"## {heading}", "\n".join(map(_retro_item, narrative[name]))]
    parts.append(f"The figures are in `retro.json`, which `piewfctl dump {run.short_id} --output DIR` writes.")
    return "\n\n".join(parts) + "\n"


def _retro_item(item: dict[str, str]) -> str:
    kind, text = item.get("category") or item["kind"], item.get("text") or item.get("description", "")
    place = f", at {item['stage_id']}" if item.get("stage_id") else ""
    return f"- **{kind.replace('_', ' ').capitalize()}{place}.** {' '.join(text.split())}"

"""A retro's narrative, for people to read."""

from piewf_protocol.base import Json
from piewfd.model.state import RunState

_LISTS = {"learnings": "Learnings", "friction_points": "Friction", "open_items": "Open items"}


def as_markdown(run: RunState, narrative: dict[str, Json]) -> str:
    parts = [f"# Retro of {run.created.name}: {narrative['smoothness']}"]
    parts += ["## Intent", narrative["intent"], "## Outcome", narrative["outcome"]]
    for name, heading in _LISTS.items():
        if narrative[name]:
            parts += [f"## {heading}", "\n".join(map(_item, narrative[name]))]
    parts.append(f"The figures are in `retro.json`, which `piewfctl dump {run.short_id} --output DIR` writes.")
    return "\n\n".join(parts) + "\n"


def _item(item: dict[str, str]) -> str:
    kind, text = item.get("category") or item["kind"], item.get("text") or item.get("description", "")
    place = f", at {item['stage_id']}" if item.get("stage_id") else ""
    return f"- **{kind.replace('_', ' ').capitalize()}{place}.** {' '.join(text.split())}"

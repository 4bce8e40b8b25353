"""`export const meta = {…}`, which is read and never run."""

from piewf_protocol.base import Json
from piewfd.engine.program import Header
from piewfd.languages.script.analysis.literals import COMPUTED, members
from piewfd.languages.script.analysis.tree import Script, operands, parse


def split_meta(code: bytes) -> tuple[dict[str, Json] | None, bytes]:
    """Its literal members, if the script begins with it, and the rest of the script, with every line in its place."""
    first = next(iter(operands(parse(code))), None) if b"export" in code else None
    if first is None or first.type != "export_statement" or first.has_error:
        return None, code
    declaration = first.child_by_field_name("declaration")
    if declaration is None or declaration.children[0].type != "const":
        return None, code
    whole, declarators = Script(code, []), operands(declaration)
    if [whole.text(each.children[0]) for each in declarators] != ["meta"]:
        return None, code
    value, (start, end) = declarators[0].child_by_field_name("value"), first.byte_range
    known = members(whole, value)[0] if value and value.type == "object" else {}
    meta = {key: member for key, member in known.items() if member is not COMPUTED}
    return meta, code[:start] + b"\n" * code.count(b"\n", start, end) + code[end:]


def header_of(meta: dict[str, Json]) -> Header:
    phases = meta["phases"] if isinstance(meta.get("phases"), list) else []
    titles = (_text(each.get("title") if isinstance(each, dict) else each) for each in phases)
    name, description, when_to_use = (_text(meta.get(key)) for key in ("name", "description", "whenToUse"))
    return Header(name, description, when_to_use, list(filter(None, titles)))


def _text(value: Json) -> str | None:
    return value if isinstance(value, str) and value.strip() else None

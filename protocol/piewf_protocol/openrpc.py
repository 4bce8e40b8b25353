"""Generates the OpenRPC document from the message types, so that it cannot drift from them."""

import inspect
import json

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import Json
from piewf_protocol.events import Event
from piewf_protocol.methods import METHODS, result_type
from piewf_protocol.session import NOTICES


def document() -> dict[str, Json]:
    kinds = list(METHODS.values())
    (event, *schemas), components = msgspec.json.schema_components(
        [Event, *map(result_type, kinds), *kinds, *NOTICES.values()], ref_template="#/components/schemas/{name}"
    )
    methods = []
    for kind, result in zip(kinds, schemas, strict=False):
        parameters = components.pop(kind.__name__)
        params = [
            {"name": name, "required": name in parameters["required"], "schema": schema}
            for name, schema in parameters["properties"].items()
        ]
        methods.append(
            {
                "name": kind.method,
                "description": inspect.getdoc(kind),
                "paramStructure": "by-name",
                "params": sorted(params, key=lambda each: not each["required"]),  # OpenRPC requires this order.
                "result": {"name": "result", "schema": result},
            }
        )
    whole = {
        "openrpc": "1.3.2",
        "info": {"title": "piewfd", "version": __version__},
        "methods": methods,
        "components": {"schemas": {**components, "Event": event}},
    }
    return dict(json.loads(json.dumps(whole), object_hook=_in_draft_7))


def _in_draft_7(schema: dict[str, Json]) -> dict[str, Json]:
    """Rewrite a tuple from msgspec's draft of JSON Schema to OpenRPC's."""
    if "prefixItems" in schema:
        schema["items"] = schema.pop("prefixItems")
    return schema

"""Generates TypeScript types from the messages. `make types` saves them, and a test checks that they are current."""

import inspect
import json
import sys
from collections.abc import Iterator

import msgspec
from msgspec import inspect as types

from piewf_protocol import PROTOCOL, __version__, agents, host
from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.framing import FRAME_LIMIT
from piewf_protocol.methods import METHODS, result_type
from piewf_protocol.session import INLINE_LIMIT, NOTICES
from piewf_protocol.states import ENDED, INACTIVE

_HEADER = "// Made from the `piewf_protocol` package by `make types`. Edit that, not this."
_SCALARS: dict[type[types.Type], str] = {
    types.AnyType: "unknown",
    types.RawType: "unknown",
    types.NoneType: "null",
    types.BoolType: "boolean",
    types.IntType: "number",
    types.FloatType: "number",
    types.StrType: "string",
}
# Neither the shim nor the page calls these methods, so they need no types. To call one, remove it from this set.
_NOT_CALLED = {
    "attach",
    "check",
    "cleanup",
    "doctor",
    "dump",
    "fork",
    "graph",
    "plan",
    "providers",
    "rpc.discover",
    "subscribe",
    "trajectory.close",
    "trajectory.report",
    "transcript",
    "usage",
}


def for_shim() -> str:
    """Generate the types of the RPC methods and notifications, for the Pi extension and the web page."""
    structs: dict[str, types.StructType] = {}

    def name(kind: object) -> str:
        return _expression(types.type_info(kind), structs)

    called = {key: kind for key, kind in METHODS.items() if key not in _NOT_CALLED}
    methods = [f'  "{key}": [{name(kind)}, {name(result_type(kind))}];' for key, kind in called.items()]
    notices = [f'  "{key}": {name(kind)};' for key, kind in NOTICES.items()]
    return _module(
        {
            "PROTOCOL": PROTOCOL,
            "VERSION": __version__,
            "INLINE_LIMIT": INLINE_LIMIT,
            "ENDED": sorted(ENDED),
            "INACTIVE": sorted(INACTIVE),
        },
        structs,
        ["/** The parameters and the result of each method. */", "export interface Methods {", *methods, "}"],
        ["export interface Notices {", *notices, "}"],
    )


def for_host() -> str:
    """Generate the types of the messages between the daemon and an agent host."""
    structs: dict[str, types.StructType] = {}
    for kind in (host.Greeting, host.RunningCode, host.RequestEnvelope, host.ResponseEnvelope):
        _expression(types.type_info(kind), structs)
    aliases = [
        f"export type {name} = {_expression(types.type_info(getattr(host, name)), structs)};"
        for name in ("OpeningRequest", "HostRequest", "FinalResponse", "HostResponse", "ContextScope")
    ]
    constants = {"RESULT_TOOL": agents.RESULT_TOOL, "VALUE_LIMIT": VALUE_LIMIT, "FRAME_LIMIT": FRAME_LIMIT}
    return _module(constants | {"RUNNING_CODE_BYTES": host.RUNNING_CODE_BYTES}, structs, aliases)


def _module(constants: dict[str, object], structs: dict[str, types.StructType], *tables: list[str]) -> str:
    blocks = [
        [_HEADER],
        [f"export const {key} = {json.dumps(value)};" for key, value in constants.items()],
        *tables,
        *(list(_interface(structs[key], structs)) for key in sorted(structs)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _interface(struct: types.StructType, structs: dict[str, types.StructType]) -> Iterator[str]:
    if summary := inspect.cleandoc(struct.cls.__doc__ or "").partition("\n")[0]:
        yield f"/** {summary} */"
    yield f"export interface {struct.cls.__name__} {{"
    if struct.tag_field:
        yield f"  {struct.tag_field}: {json.dumps(struct.tag)};"
    omits = struct.cls.__struct_config__.omit_defaults
    for field in struct.fields:
        kind = field.type
        if field.default is None and omits and isinstance(kind, types.UnionType):  # None is omitted.
            kind = types.UnionType(tuple(each for each in kind.types if not isinstance(each, types.NoneType)))
        may_be_unset = field.default is field.default_factory is msgspec.NODEFAULT
        optional = "?" if (omits or may_be_unset) and not field.required else ""
        yield f"  {field.encode_name}{optional}: {_expression(kind, structs)};"
    yield "}"


def _expression(kind: types.Type, structs: dict[str, types.StructType]) -> str:
    """Return a type as TypeScript, and add the structs that it uses to `structs`."""
    match kind:
        case types.Metadata():
            return _expression(kind.type, structs)
        case types.LiteralType():
            return " | ".join(map(json.dumps, kind.values))
        case types.UnionType():
            return " | ".join(dict.fromkeys(_expression(each, structs) for each in kind.types))
        case types.ListType():
            item = _expression(kind.item_type, structs)
            return f"({item})[]" if "|" in item else f"{item}[]"
        case types.DictType():
            record = f"Record<{_expression(kind.key_type, structs)}, {_expression(kind.value_type, structs)}>"
            return f"Partial<{record}>" if isinstance(kind.key_type, types.LiteralType) else record
        case types.StructType():
            if (name := kind.cls.__name__) not in structs:
                structs[name] = kind
                for field in kind.fields:
                    _expression(field.type, structs)
            return name
    return _SCALARS[type(kind)]


if __name__ == "__main__":
    print({"shim": for_shim, "host": for_host}[sys.argv[1]]())

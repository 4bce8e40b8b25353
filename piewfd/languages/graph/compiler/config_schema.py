"""The keys and values allowed in a graph's TOML files, and their validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from piewf_protocol.graph import HookEvent
from piewfd.languages.graph.compiler.attributes import DURATION_FIX, parse_duration_ms
from piewfd.languages.graph.compiler.diagnostics import Diagnostics, Location, one_of, quoted

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class _Leaf:
    """A check for one value, and the fix to suggest if it fails."""

    accepts: Callable[[Any], bool]
    fix: str


@dataclass(frozen=True)
class _Unused:
    """A setting that is accepted but ignored, with a warning."""

    why: str


def _enum(*words: str) -> _Leaf:
    return _Leaf(lambda value: value in words, one_of(words))


def _is_goal(value: Any) -> bool:
    is_file = isinstance(value, dict) and value.keys() == {"file"}
    return isinstance(value["file"] if is_file else value, str)


_ANY = _Leaf(lambda _: True, "")
_TEXT = _Leaf(lambda value: isinstance(value, str) and "\0" not in value, "Write a string, in quotes.")
_FLAG = _Leaf(lambda value: isinstance(value, bool), "Write true or false, without quotes.")
_TABLE = _Leaf(lambda value: isinstance(value, dict), "Write a table.")
_DURATION = _Leaf(lambda value: bool(parse_duration_ms(str(value))), f"{DURATION_FIX} It cannot be 0.")
_TEXTS = _Leaf(
    lambda value: isinstance(value, list) and all(map(_TEXT.accepts, value)), 'Write a list of strings: ["a", "b"].'
)
_LABELS = _Leaf(
    lambda value: isinstance(value, dict) and all(map(_TEXT.accepts, value.values())), "Write a table of strings."
)
_ENV = _Leaf(
    lambda value: _LABELS.accepts(value) and all(name and not {"=", "\0"} & set(name) for name in value),
    'Write a table of NAME = "value", with each value in quotes.',
)
_REMOTE = _Unused("it is for a remote service")

_DESCRIPTION = {"name": _TEXT, "description": _TEXT, "metadata": _LABELS}
_COMMAND = {"script": _TEXT, "command": _TEXTS}
_HOOK = {
    **_COMMAND,
    "event": _enum(*get_args(HookEvent)),
    "id": _TEXT,
    "name": _TEXT,
    "matcher": _TEXT,
    "blocking": _FLAG,
    "timeout": _DURATION,
    "sandbox": _FLAG,
    **dict.fromkeys(("url", "headers", "allowed_env_vars", "tls", "prompt", "model", "agent", "max_tool_rounds"), _ANY),
}
_RUN = {
    "goal": _Leaf(_is_goal, 'Write a string, or { file = "PATH" }.'),
    "working_dir": _TEXT,
    "inputs": _TABLE,
    "metadata": _LABELS,
    "model": {"name": _TEXT, "provider": _TEXT, "fallbacks": _TEXTS},
    "prepare": {"timeout": _DURATION, "steps": [{**_COMMAND, "env": _ENV}]},
    "execution": {"mode": _enum("normal", "dry_run"), "approval": _enum("prompt", "auto"), "retros": _FLAG},
    "sandbox": {
        "provider": _TEXT,
        "network": _FLAG,
        "preserve": _FLAG,
        "env": _ENV,
        "local": {"worktree_mode": _enum("always", "clean", "dirty", "never")},
        **dict.fromkeys(("docker", "daytona", "devcontainer"), _Unused("runs are not made in containers")),
    },
    "checkpoint": {"exclude_globs": _TEXTS},
    "git": {"author": {"name": _TEXT, "email": _TEXT}},
    "artifacts": {"include": _TEXTS},
    "agent": {
        "permissions": _enum("read-only", "read-write", "full"),
        "mcps": _Unused("agents have the MCP servers that Pi is set up with"),
    },
    "hooks": [_HOOK],
    **dict.fromkeys(("pull_request", "scm", "notifications", "interviews"), _REMOTE),
}
_FILE = {
    "_version": _Leaf(lambda value: value == 1 and value is not True, "Write `_version = 1`."),
    "project": {**_DESCRIPTION, "directory": _TEXT},
    "workflow": {**_DESCRIPTION, "graph": _TEXT},
    "run": _RUN,
    "cli": _TABLE,
    "features": _TABLE,
    "server": _REMOTE,
}
_MOVED_KEYS = {
    "version": "_version",
    "vars": "run.inputs",
    "graph": "workflow.graph",
    "llm": "run.model",
    "setup": "run.prepare",
    "work_dir": "run.working_dir",
    **{key: f"run.{key}" for key in _RUN},
}


def remove_invalid(tables: dict[str, Any], location_of: Callable[[Keys], Location], diagnostics: Diagnostics) -> None:
    """Report and remove the invalid keys and values. Messages never quote a value, which may be a secret."""

    def validate(value: Any, schema: Any, keys: Keys) -> bool:
        name = quoted(".".join(key for key in keys if isinstance(key, str)))
        if isinstance(schema, _Unused):
            diagnostics.warn(
                "config_unused", location_of(keys), f"{name} is ignored: {schema.why}.", "It can be removed."
            )
            return True
        if isinstance(schema, dict) and isinstance(value, dict):
            for key in list(value):
                if not (is_known(key, schema, keys) and validate(value[key], schema[key], (*keys, key))):
                    del value[key]
            return True
        if isinstance(schema, list) and isinstance(value, list):
            results = [validate(item, schema[0], (*keys, index)) for index, item in enumerate(value)]
            return all(results)
        if isinstance(schema, _Leaf) and schema.accepts(value):
            return True
        fix = schema.fix if isinstance(schema, _Leaf) else "Write a table."
        if isinstance(schema, list):
            fix = f"Begin each entry with [[{name[1:-1]}]]."
        diagnostics.error("config_value", location_of(keys), f"{name} cannot have this value.", fix)
        return False

    def is_known(key: str, schema: dict[str, Any], keys: Keys) -> bool:
        if key not in schema:
            moved = not keys and key in _MOVED_KEYS
            fix = f"Write `{_MOVED_KEYS[key]}`." if moved else diagnostics.suggest(key, schema) + one_of(schema)
            diagnostics.error("config_key", location_of((*keys, key)), f"{quoted(key)} is not a setting here.", fix)
        return key in schema

    validate(tables, _FILE, ())

"""The keys that a TOML file may have, and what each may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from piewf_protocol.graph import HookEvent
from piewfd.languages.graph.compiler.attributes import DURATION_FIX, milliseconds
from piewfd.languages.graph.compiler.findings import Findings, Place, one_of, quoted

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class _Leaf:
    accepts: Callable[[Any], bool]
    fix: str


@dataclass(frozen=True)
class _Unused:
    """Allowed, with a warning."""

    why: str


def _word(*words: str) -> _Leaf:
    return _Leaf(lambda value: value in words, one_of(words))


def _is_goal(value: Any) -> bool:
    is_file = isinstance(value, dict) and value.keys() == {"file"}
    return isinstance(value["file"] if is_file else value, str)


_ANY = _Leaf(lambda _: True, "")
_TEXT = _Leaf(lambda value: isinstance(value, str) and "\0" not in value, "Write a string, in quotes.")
_FLAG = _Leaf(lambda value: isinstance(value, bool), "Write true or false, without quotes.")
_TABLE = _Leaf(lambda value: isinstance(value, dict), "Write a table.")
_TIME = _Leaf(lambda value: bool(milliseconds(str(value))), f"{DURATION_FIX} It cannot be 0.")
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

_ABOUT = {"name": _TEXT, "description": _TEXT, "metadata": _LABELS}
_COMMAND = {"script": _TEXT, "command": _TEXTS}
_HOOK = {
    **_COMMAND,
    "event": _word(*get_args(HookEvent)),
    "id": _TEXT,
    "name": _TEXT,
    "matcher": _TEXT,
    "blocking": _FLAG,
    "timeout": _TIME,
    "sandbox": _FLAG,
    **dict.fromkeys(("url", "headers", "allowed_env_vars", "tls", "prompt", "model", "agent", "max_tool_rounds"), _ANY),
}
_RUN = {
    "goal": _Leaf(_is_goal, 'Write a string, or { file = "PATH" }.'),
    "working_dir": _TEXT,
    "inputs": _TABLE,
    "metadata": _LABELS,
    "model": {"name": _TEXT, "provider": _TEXT, "fallbacks": _TEXTS},
    "prepare": {"timeout": _TIME, "steps": [{**_COMMAND, "env": _ENV}]},
    "execution": {"mode": _word("normal", "dry_run"), "approval": _word("prompt", "auto"), "retros": _FLAG},
    "sandbox": {
        "provider": _TEXT,
        "network": _FLAG,
        "preserve": _FLAG,
        "env": _ENV,
        "local": {"worktree_mode": _word("always", "clean", "dirty", "never")},
        **dict.fromkeys(("docker", "daytona", "devcontainer"), _Unused("runs are not made in containers")),
    },
    "checkpoint": {"exclude_globs": _TEXTS},
    "git": {"author": {"name": _TEXT, "email": _TEXT}},
    "artifacts": {"include": _TEXTS},
    "agent": {
        "permissions": _word("read-only", "read-write", "full"),
        "mcps": _Unused("agents have the MCP servers that Pi is set up with"),
    },
    "hooks": [_HOOK],
    **dict.fromkeys(("pull_request", "scm", "notifications", "interviews"), _REMOTE),
}
_FILE = {
    "_version": _Leaf(lambda value: value == 1 and value is not True, "Write `_version = 1`."),
    "project": {**_ABOUT, "directory": _TEXT},
    "workflow": {**_ABOUT, "graph": _TEXT},
    "run": _RUN,
    "cli": _TABLE,
    "features": _TABLE,
    "server": _REMOTE,
}
_OLDER_KEYS = {
    "version": "_version",
    "vars": "run.inputs",
    "graph": "workflow.graph",
    "llm": "run.model",
    "setup": "run.prepare",
    "work_dir": "run.working_dir",
    **{key: f"run.{key}" for key in _RUN},
}


def weed(tables: dict[str, Any], place_of: Callable[[Keys], Place], findings: Findings) -> None:
    """Reports and removes whatever is wrong. No value is repeated in a message, as it may be a secret."""

    def is_sound(value: Any, shape: Any, keys: Keys) -> bool:
        name = quoted(".".join(key for key in keys if isinstance(key, str)))
        if isinstance(shape, _Unused):
            findings.warn("config_unused", place_of(keys), f"{name} is ignored: {shape.why}.", "It can be removed.")
            return True
        if isinstance(shape, dict) and isinstance(value, dict):
            for key in list(value):
                if not (is_known(key, shape, keys) and is_sound(value[key], shape[key], (*keys, key))):
                    del value[key]
            return True
        if isinstance(shape, list) and isinstance(value, list):
            verdicts = [is_sound(item, shape[0], (*keys, index)) for index, item in enumerate(value)]
            return all(verdicts)
        if isinstance(shape, _Leaf) and shape.accepts(value):
            return True
        fix = shape.fix if isinstance(shape, _Leaf) else "Write a table."
        if isinstance(shape, list):
            fix = f"Begin each entry with [[{name[1:-1]}]]."
        findings.error("config_value", place_of(keys), f"{name} cannot have this value.", fix)
        return False

    def is_known(key: str, shape: dict[str, Any], keys: Keys) -> bool:
        if key not in shape:
            moved = not keys and key in _OLDER_KEYS
            fix = f"Write `{_OLDER_KEYS[key]}`." if moved else findings.suggest(key, shape) + one_of(shape)
            findings.error("config_key", place_of((*keys, key)), f"{quoted(key)} is not a setting here.", fix)
        return key in shape

    is_sound(tables, _FILE, ())

"""Merge a graph's TOML files into one `Configuration`."""

import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from piewf_protocol.base import Json
from piewf_protocol.graph import Configuration, Hook, ShellCommand
from piewfd.languages.graph.compiler.attributes import parse_duration_ms
from piewfd.languages.graph.compiler.conditions import ConditionError, search
from piewfd.languages.graph.compiler.config_files import Keys, Layer
from piewfd.languages.graph.compiler.diagnostics import Diagnostics, Location
from piewfd.languages.graph.compiler.files import read_text, resolve_path
from piewfd.languages.graph.compiler.masks import unmask
from piewfd.languages.graph.compiler.templates import Templates

_VARIABLE = re.compile(r"\{\{\s*+env\.([A-Za-z_]\w*+)\s*+\}\}", re.ASCII)
_REPLACED_WHOLE = ("inputs", "metadata", "goal")
_BLOCKING_EVENTS = ("run_start", "sandbox_ready", "stage_start", "edge_selected", "pre_tool_use")
_HOOK_KINDS = ("script", "command", "url", "prompt", "agent")
_PREPARE_TIMEOUT, _HOOK_TIMEOUT = "5m", "60s"


class ConfigResolver:
    """The merged settings of all layers, with `{{ env.NAME }}` expanded where that is safe."""

    def __init__(
        self, inherited: list[Layer], own: Layer | None, env: Mapping[str, str], diagnostics: Diagnostics
    ) -> None:
        self._layers = [*inherited, own] if own else inherited
        self._own = own
        self._env, self._home = env, env.get("HOME")
        self._diagnostics = diagnostics
        self._tables: dict[str, Any] = {}
        for layer in self._layers:
            self._tables = _merge(self._tables, layer.tables)

    def configuration(self, cwd: Path, inputs: dict[str, Json]) -> Configuration:
        working_dir, hooks = self._text("working_dir"), self._hooks()
        return Configuration(
            text=self._own.text if self._own else None,
            # The user's settings for other programs may hold their credentials.
            merged=_redacted({key: table for key, table in self._tables.items() if key not in ("cli", "server")}),
            inputs=self._get("inputs", {}) | inputs,
            labels={
                name: label
                for table in ("project", "workflow", "run")
                for name, label in self._tables.get(table, {}).get("metadata", {}).items()
            },
            working_dir=working_dir and str(resolve_path(working_dir, cwd, self._home)),
            model=self._text("model.name"),
            provider=self._text("model.provider"),
            fallbacks=[
                self._expand(name, self._locate("model.fallbacks")) for name in self._get("model.fallbacks", [])
            ],
            permissions=self._get("agent.permissions", "full"),
            prepare=self._prepare_steps(),
            hooks=hooks,
            artifacts=self._get("artifacts.include", []),
            dry_run=self._get("execution.mode") == "dry_run",
            auto_approve=self._get("execution.approval") == "auto",
            retro=self._get("execution.retros", False),
            sandbox=self._text("sandbox.provider"),
            network=self._get("sandbox.network", True),
            env={
                name: self._defer_env(value, self._locate("sandbox.env", name))
                for name, value in self._get("sandbox.env", {}).items()
            },
            worktree_mode=self._get("sandbox.local.worktree_mode", "always"),
            exclude_globs=self._get("checkpoint.exclude_globs", []),
            author_name=self._text("git.author.name"),
            author_email=self._text("git.author.email"),
            pull_request=self._get("pull_request.enabled", False),
            pull_request_is_draft=self._get("pull_request.draft", True),
        )

    def goal(self, templates: Templates) -> str | None:
        """Render `run.goal`, which is either text or a reference to a file."""
        goal, location = self._get("goal"), self._locate("goal")
        if isinstance(goal, dict):
            path = resolve_path(self._expand(goal["file"], location), Path(location.file or "").parent, self._home)
            return unmask(templates.render(read_text(path, "unresolved_file_ref", location), Location(str(path)))[0])
        if goal is None:
            return None
        env = {found[1]: self._expand(found[0], location) for found in _VARIABLE.finditer(goal)}
        return unmask(templates.render(goal, location, env=env)[0])

    def _prepare_steps(self) -> list[ShellCommand]:
        steps = []
        for index, step in enumerate(self._get("prepare.steps", [])):
            location = self._locate("prepare.steps", index)
            if self._kind(step, ("script", "command"), location):
                steps.append(self._command(step, self._get("prepare.timeout", _PREPARE_TIMEOUT), location))
        return steps

    def _hooks(self) -> list[Hook]:
        """Collect the hooks of all layers. A later hook replaces an earlier one with the same `id`."""
        written: dict[object, tuple[dict[str, Any], Location]] = {}
        for layer in self._layers:
            for index, entry in enumerate(layer.get(("run", "hooks")) or []):
                written[entry.get("id") or object()] = (entry, layer.locate(("run", "hooks", index)))
        if written:
            self._tables["run"]["hooks"] = [entry for entry, _ in written.values()]
        return [hook for entry, location in written.values() if (hook := self._hook(entry, location))]

    def _hook(self, entry: dict[str, Any], location: Location) -> Hook | None:
        kind = self._kind(entry, _HOOK_KINDS, location)
        if "event" not in entry:
            self._diagnostics.error(
                "config_value", location, "The hook has no event.", 'Add one: event = "stage_start".'
            )
            return None
        if kind not in ("script", "command"):
            if kind:
                message = f"This hook is not run: it has `{kind}`, and only commands can be hooks."
                self._diagnostics.warn("config_unused", location, message, "Do its work in a `script`.")
            return None
        try:
            search(entry.get("matcher", ""), "")
        except ConditionError as malformed:
            self._diagnostics.error(
                "config_value", location, f"The matcher {malformed}.", "Write one such as '^test$'."
            )
        return Hook(
            event=entry["event"],
            name=entry.get("name") or entry.get("id") or entry["event"],
            command=self._command(entry, entry.get("timeout", _HOOK_TIMEOUT), location),
            blocking=entry.get("blocking", entry["event"] in _BLOCKING_EVENTS),
            matcher=entry.get("matcher"),
            sandboxed=entry.get("sandbox", True),
        )

    def _kind(self, entry: dict[str, Any], kinds: tuple[str, ...], location: Location) -> str | None:
        given = [kind for kind in kinds if entry.get(kind)]
        if kinds == _HOOK_KINDS and given == ["prompt", "agent"]:
            return "agent"
        if len(given) == 1:
            return given[0]
        message = f"Both `{given[0]}` and `{given[1]}` are set." if given else "There is nothing to run."
        self._diagnostics.error("config_value", location, message, "Give either `script` or `command`.")
        return None

    def _command(self, entry: dict[str, Any], timeout: str | int, location: Location) -> ShellCommand:
        env = {name: self._defer_env(value, location) for name, value in entry.get("env", {}).items()}
        words = []
        for index, word in enumerate(entry.get("command", [])):
            if _VARIABLE.search(word):  # Passed as a variable, it stays one word whatever its value.
                env[f"PIEWF_ARGUMENT_{index}"] = self._defer_env(word, location)
                words.append(f'"$PIEWF_ARGUMENT_{index}"')
            else:
                words.append(shlex.quote(word))
        script = " ".join(words) or self._defer_env(entry["script"], location)
        return ShellCommand(script, parse_duration_ms(str(timeout)) or 0, env)

    def _get(self, dotted: str, default: Any = None) -> Any:
        *tables, last = "run", *dotted.split(".")
        table = self._tables
        for key in tables:
            table = table.get(key, {})
        return table.get(last, default)

    def _locate(self, dotted: str, *within: str | int) -> Location:
        keys: Keys = ("run", *dotted.split("."), *within)
        named = tuple(key for key in keys if isinstance(key, str))
        setters = (layer for layer in reversed(self._layers) if layer.get(named) is not None)
        return next((layer.locate(keys) for layer in setters), Location(None))

    def _text(self, dotted: str) -> str | None:
        text = self._get(dotted)
        return self._expand(text, self._locate(dotted)) or None if text else None

    def _expand(self, text: str, location: Location) -> str:
        self._report_unset(text, location, self._diagnostics.error)
        return _VARIABLE.sub(lambda found: self._env.get(found[1], ""), text)

    def _defer_env(self, text: str, location: Location) -> str:
        """Check a text's variables but leave them unexpanded until the command starts, since they may be secrets."""
        self._report_unset(text, location, self._diagnostics.warn)
        return _VARIABLE.sub(r"{{ env.\1 }}", text)

    def _report_unset(self, text: str, location: Location, report: Callable[[str, Location, str, str], None]) -> None:
        for name in _VARIABLE.findall(text):
            if name not in self._env:
                report("config_env", location, f"${name} is not set.", "Export it before you launch.")


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        inherited = lower.get(key)
        if isinstance(value, dict) and key not in _REPLACED_WHOLE:
            value = _merge(inherited if isinstance(inherited, dict) else {}, value)
        elif key == "fallbacks" and isinstance(value, list) and "..." in value:
            splice, rest = value.index("..."), [name for name in value if name != "..."]
            value = [*rest[:splice], *(inherited if isinstance(inherited, list) else []), *rest[splice:]]
        merged[key] = value
    return merged


def _redacted(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: None if key in ("env", "headers") else _redacted(item, name) for name, item in value.items()}

"""Parses the options of `agent()`, and validates what can be validated without a harness."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Annotated

from msgspec import UNSET, Meta

from piewf_protocol.agents import RESULT_TOOL, ContextScope
from piewf_protocol.base import Json, Message, QueueName
from piewfd.settings import selectors
from piewfd.settings.models import LEVELS
from piewfd.settings.options import Milliseconds, Text, bad_option, read_options
from piewfd.settings.schema import validator


class AgentOptions(Message, frozen=True):
    """The core options. Unknown ones are allowed, because they may belong to extensions."""

    label: Text | None = None
    phase: Text | None = None
    model: Text | None = None
    fallbacks: list[Text] | None = None  # Other models to try.
    output_schema: Json = UNSET
    retries: Annotated[int, Meta(ge=0)] = 0
    timeout_ms: Milliseconds | None = None
    max_turns: Annotated[int, Meta(ge=1)] | None = None
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    exclude_tools: list[Text] = []
    context_files: list[ContextScope] | None = None
    on: QueueName | None = None  # The remote workers to run it on.

    @property
    def schema(self) -> dict[str, Json] | None:
        return None if self.output_schema is UNSET else self.output_schema


_CLAUDE_OPTIONS: dict[str, tuple[str, ...]] = {"effort": LEVELS, "isolation": ("worktree",), "bashCommandClamp": ()}
"""Claude Code's options, with the values that work here, if any. Another may be meant for an extension."""

CORE_OPTIONS = (*AgentOptions.__struct_encode_fields__, "schema", *_CLAUDE_OPTIONS)


def agent_options(options: dict[str, Json]) -> AgentOptions:
    """Validate a call's options, and return them typed."""
    if "thinking" in options:
        raise bad_option("agent", 'the thinking level is part of `model`, as in "provider/model:high"')
    if "schema" in options:
        options = {"outputSchema": options["schema"], **options}
    parsed = read_options("agent", options, AgentOptions)
    if error := selectors.first_error([*parsed.tools, *parsed.skills, *parsed.extensions]):
        raise bad_option("agent", error)
    for name in parsed.exclude_tools:
        if name == RESULT_TOOL:
            raise bad_option("agent", f"`excludeTools` cannot remove {RESULT_TOOL}, which is how an agent answers")
        if name.startswith("!") or selectors.is_pattern(name):
            raise bad_option("agent", f"`excludeTools` takes exact names; put the pattern {name!r} in `tools`")
    if parsed.output_schema is not UNSET:
        validator(parsed.output_schema)  # It raises for an invalid schema.
    return parsed


def likely_mistakes(options: dict[str, Json], declared: Collection[str]) -> Iterator[str]:
    """Yield warnings about options that are misspelt or have no effect. Extensions handle those in `declared`."""
    known = [*CORE_OPTIONS, *declared]
    for name in options:
        if name not in known and (near := get_close_matches(name, known, n=1, cutoff=0.65)):
            yield f"agent() has no option `{name}`; did you mean `{near[0]}`?"
    for name, values in _CLAUDE_OPTIONS.items():
        if options.get(name) is not None and options[name] not in values and name not in declared:
            advice = f" It may be {', '.join(values)}." if values else ""
            yield f"This agent's `{name}` has no effect.{advice}"


def effort_in(options: dict[str, Json]) -> str | None:
    """Return the thinking level that Claude Code's `effort` option names, if it is valid."""
    return options["effort"] if options.get("effort") in LEVELS else None

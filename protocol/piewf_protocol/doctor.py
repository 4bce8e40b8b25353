"""The report of `piewfctl doctor`. Its fields are those that pi-extensible-workflows prints, plus `checks`."""

from typing import Literal

from msgspec import UNSET, UnsetType

from piewf_protocol.base import Json, Message
from piewf_protocol.catalog import AliasEntry
from piewf_protocol.settings import Settings

Severity = Literal["error", "warning"]


class Finding(Message, frozen=True):
    """An error or a warning that the doctor found."""

    severity: Severity
    code: str
    message: str
    source: str | None = None
    """The file, the setting or the hook that is at fault."""
    hint: str | None = None


class MachineCheck(Message, frozen=True):
    """The result of checking one program or resource of the machine."""

    name: Literal["daemon", "pi", "node", "git", "disk"]
    status: Literal["ok", "warning", "error"]
    detail: str


class Trust(Message, frozen=True):
    """Whether the project needs the user's trust and has it, and how that was decided."""

    required: bool
    trusted: bool
    source: str


class FunctionHealth(Message, frozen=True):
    name: str
    description: str
    valid: bool
    """Whether both its schemas can be used."""


class Selectors(Message, frozen=True, omit_defaults=False):
    skills: list[str] = []
    extensions: list[str] = []
    tools: list[str] = []


class ResourcePolicy(Message, frozen=True, omit_defaults=False):
    """The selectors in the settings, and which of Pi's skills, extensions and tools they select."""

    global_settings_path: str
    project_settings_path: str
    project_trusted: bool = False
    effective: Selectors = Selectors()
    selector_sources: dict[str, Selectors] = {}
    """By layer: `global` and `project`."""
    selected_skills: list[str] = []
    selected_extensions: list[str] = []
    selected_tools: list[str] = []
    unmatched_skills: list[str] = []
    unmatched_extensions: list[str] = []
    unmatched_tools: list[str] = []


class AgentModel(Message, frozen=True):
    provider: str
    model: str
    thinking: str


class ResourceSummary(Message, frozen=True):
    skills: list[str]
    extensions: list[str]
    tools: list[str]
    context_files: list[str]
    selector_sources: dict[str, Selectors]
    """By layer: `global`, `project` and `call`."""


class AgentPrompt(Message, frozen=True):
    probe: str
    """The task, as it was given."""
    expanded_probe: str
    text: str


class AgentSetup(Message, frozen=True):
    hooks: list[str]
    diagnostics: list[Finding]


class AgentInspection(Message, frozen=True):
    """An agent's configuration as it would be just before its first request."""

    model: AgentModel
    tools: list[str]
    resources: ResourceSummary
    system_prompt: AgentPrompt
    setup: AgentSetup
    settings: dict[str, Json]
    """Its `extensionSettings`."""


class Report(Message, frozen=True, omit_defaults=False):
    """The doctor's report. A field that could not be determined is empty, and a diagnostic says why."""

    cwd: str
    agent_dir: str
    settings_path: str
    resource_policy: ResourcePolicy
    settings: Settings = Settings()
    settings_sources: dict[str, str] = {}
    trust: Trust = Trust(required=False, trusted=False, source="Pi could not be asked")
    default_model: str | None = None
    active_tools: list[str] = []
    pi_extensions: list[str] = []
    pi_skills: list[str] = []
    functions: list[FunctionHealth] = []
    model_aliases: list[AliasEntry] = []
    alias_targets: dict[str, str] = {}
    """Each alias's target, as written in the settings or as an extension resolved it just now."""
    agent_inspection: AgentInspection | UnsetType = UNSET
    checks: list[MachineCheck] = []
    """The client fills these in, so that they work when there is no daemon."""
    diagnostics: list[Finding] = []

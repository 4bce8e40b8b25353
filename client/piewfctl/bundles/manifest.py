"""Reads and writes a bundle's `manifest.json` and `bundle-state.json`, in pi-extensible-workflows' format."""

from pathlib import Path

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.versions import is_older

FORMAT, VERSION = "pi-extensible-workflows-bundle", 2
MANIFEST, STATE, PAYLOAD = "manifest.json", "bundle-state.json", "payload"
ENGINE = "piewfd"


class Workflow(Message, frozen=True):
    name: str
    description: str
    input: dict[str, Json]
    output: dict[str, Json]


class Requirements(Message, frozen=True, omit_defaults=False):
    roles: list[str] = []
    aliases: list[str] = []
    tools: list[str] = []
    commands: list[str] = []
    environment: list[str] = []


class Payload(Message, frozen=True):
    """The names of the extra files and folders that were copied into the bundle."""

    extensions: list[str] = []
    skills: list[str] = []
    static: list[str] = []
    dependencies: list[str] = []


class Manifest(Message, frozen=True, omit_defaults=False):
    format: str
    version: int
    command: str
    workflow: Workflow
    runtime: dict[str, str]
    """The oldest Pi and piewfd that can run it."""
    requirements: Requirements = Requirements()
    alias_targets: dict[str, str] = {}
    source: dict[str, str] = {}
    bundler: dict[str, str] = {}
    dependencies: list[str] = []
    """The packages that are inlined."""
    payload: Payload = Payload()


class State(Message, frozen=True):
    """The record that `setup` leaves once it has checked this machine."""

    format: str
    version: int
    pi: str
    engine: str
    checked_at: str


def read_manifest(folder: Path) -> Manifest:
    """Read a bundle's manifest, rejecting a bundle that this version of piewfd cannot run."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_text("utf-8-sig"), type=Manifest)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"{folder / MANIFEST} cannot be read: {cause}. Copy the bundle's whole folder again."
        raise WorkflowError(Code.CONFIG_ERROR, message) from None
    if manifest.format != FORMAT or ENGINE not in manifest.runtime:
        message = f"{folder} was not made by piewfd. Make it again with `piewfctl bundle {manifest.workflow.name}`."
        raise WorkflowError(Code.VERSION_MISMATCH, message)
    if manifest.version > VERSION or is_older(__version__, manifest.runtime[ENGINE]):
        message = f"The bundle needs piewfd {manifest.runtime[ENGINE]}, and this is {__version__}. Upgrade it."
        raise WorkflowError(Code.VERSION_MISMATCH, message)
    return manifest


def write(path: Path, content: Manifest | State) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def extensions_of(folder: Path, manifest: Manifest) -> list[str]:
    """List the bundle's Pi extensions. `resources.ts` is last, so that the others' aliases take precedence."""
    payload = folder.resolve() / PAYLOAD
    copied = [payload / "extensions" / name for name in manifest.payload.extensions]
    return [str(path) for path in (payload / "extension.mjs", *copied, payload / "resources.ts")]

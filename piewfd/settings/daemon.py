"""Reads `daemon.toml`, which has the settings that apply to the whole machine."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
from msgspec import Meta

from piewf_protocol.errors import Code, WorkflowError
from piewfd.settings import models
from piewfd.system.files import read_utf8

FILE = "daemon.toml"

_Count = Annotated[int, Meta(ge=1)]
_NonOption = Annotated[str, Meta(pattern=r"^[^\x00-][^\x00]*$")]
_Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class Ceiling(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The most agents that may use one provider or model at once."""

    max_agents: _Count


class ClusterSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[cluster]` table, which configures remote workers."""

    address: _NonOption | None = None
    """The Temporal server, as HOST:PORT."""
    remote: _NonOption | None = None
    """A git remote's name or URL. It has no default, since `origin` may be public."""
    heartbeat_seconds: Annotated[float, Meta(ge=3, le=3600)] = 15
    """A worker that sends no heartbeat for this long is considered dead."""


class DaemonSettings(msgspec.Struct, frozen=True):
    max_agents: _Count = 32
    max_commands: _Count = 256
    providers: dict[str, Ceiling] = {}
    models: dict[str, Ceiling] = {}
    daily_cost_usd: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    max_wait_seconds: Annotated[float, Meta(ge=0, le=1e12)] = 24 * 3600
    notify: _Argument | list[_Argument] = ""
    cluster: ClusterSettings = ClusterSettings()

    @property
    def ceilings(self) -> dict[str, int]:
        return {name: each.max_agents for name, each in (self.providers | self.models).items()}


def load(path: Path) -> DaemonSettings:
    """Read and validate the file, or return the defaults if it does not exist. This blocks."""

    def reject(fault: object) -> NoReturn:
        message = f"{path}: {fault}. Until you fix the file, the last good values apply, or else the defaults."
        raise WorkflowError(Code.INVALID_SETTINGS, message) from None

    try:
        content = tomllib.loads(read_utf8(path).removeprefix("\ufeff"))
        settings = msgspec.convert(content, DaemonSettings)
    except FileNotFoundError:
        return DaemonSettings()
    except OSError as error:
        reject(error.strerror)
    except RecursionError:
        reject("it is nested too deeply")
    except ValueError as error:
        reject(error)
    known = DaemonSettings.__struct_fields__
    for key in content.keys() - set(known):
        near = get_close_matches(key, known, n=1)
        reject(f"unknown key {key!r} ({f'did you mean {near[0]!r}?' if near else 'the keys are ' + ', '.join(known)})")
    for name in (name for name in settings.providers if "/" in name):
        reject(f'{name!r} is a model, so write [models."{name}"]')
    for name in (name for name in settings.models if "/" not in name or models.parse(name).thinking):
        reject(f'write the model {name!r} as [models."provider/id"], with no thinking level')
    if re.match(r"https?://[^/]*@", settings.cluster.remote or ""):
        reject("`[cluster] remote` is logged, so give its login to git's credential helper, or name a remote")
    return settings

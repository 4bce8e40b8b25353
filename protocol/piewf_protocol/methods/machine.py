"""The methods that describe the daemon, its governor, and what a launch would find."""

from typing import Annotated

from msgspec import Meta

from piewf_protocol.base import Json
from piewf_protocol.catalog import Aliases, Catalog
from piewf_protocol.doctor import Report
from piewf_protocol.governor import Providers, UsageReport
from piewf_protocol.methods.base import Context, Method
from piewf_protocol.results import DaemonInfo


class Hello(Method[DaemonInfo], frozen=True, kw_only=True):
    """Describe the daemon. Calling this is optional. It fails if `protocol` is given and is not the daemon's."""

    method = "hello"
    protocol: int | None = None
    version: str | None = None


class Discover(Method[dict[str, Json]], frozen=True, kw_only=True):
    """Return the OpenRPC document of these methods."""

    method = "rpc.discover"


class GetCatalog(Method[Catalog], frozen=True, kw_only=True):
    """List the registered functions and model aliases that the caller's workflows can use, and their settings."""

    method = "catalog"
    context: Context = Context()


class Doctor(Method[Report], frozen=True, kw_only=True):
    """Diagnose the configuration that a launch from the caller's folder would use. No model is called."""

    method = "doctor"
    agent_options: dict[str, Json] | None = None
    """Also prepare an agent with these options, and report its model, tools and system prompt."""
    prompt: str | None = None
    """That agent's task."""
    context: Context = Context()


class EditAliases(Method[Aliases], frozen=True, kw_only=True):
    """Apply any `changes` to the model aliases' file, and return the aliases in force. Null removes an alias."""

    method = "aliases"
    changes: dict[str, str | None] = {}
    context: Context = Context()


class GetProviders(Method[Providers], frozen=True, kw_only=True):
    """Return each provider's state, with the machine's ceilings and today's spend."""

    method = "providers"


class GetUsage(Method[UsageReport], frozen=True, kw_only=True):
    """Return what all runs, including deleted ones, have spent in the last `days` days."""

    method = "usage"
    days: Annotated[int, Meta(ge=1, le=36_500)] = 30

"""Resolve each node's model to Pi's name for it. Fabro's files give the model and the provider separately."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.graph import CompiledGraph, Configuration, Graph, GraphNode
from piewf_protocol.results import Diagnostic
from piewfd.engine.launch.context import LaunchContext
from piewfd.languages.graph.interpreter.traversal import ModelMode, model_use
from piewfd.settings import models

_PROVIDERS = {"gemini": "google", "kimi": "moonshotai"}
_DEFAULT_EFFORT = "high"


def nodes_using(graph: Graph, *modes: ModelMode) -> Iterator[str]:
    """Yield the IDs of the nodes that use a model in one of these modes, including those of child graphs."""
    for node in graph.nodes.values():
        if node.child:
            yield from nodes_using(node.child, *modes)
        elif model_use(node)[0] in modes:
            yield node.id


async def assign_models(
    compiled: CompiledGraph, context: LaunchContext | None, *, is_remote: bool = False
) -> tuple[CompiledGraph, list[Diagnostic]]:
    """Resolve each node's model, with a warning for each that Pi lacks. With no context, names stay as written."""
    snapshot = await context.resolver.snapshot() if context else None
    available, prices = (snapshot.models, snapshot.prices) if snapshot else ([], {})
    unknown: dict[str | None, Diagnostic] = {}

    def assign_node(node: GraphNode, graph: Graph) -> GraphNode:
        if node.child:
            return replace(node, child=assign_graph(node.child))
        if (mode := model_use(node)[0]) is None:
            return node
        node = _with_defaults(node, graph, compiled.configuration)
        if is_remote and mode != "cli":
            return replace(node, model=_as_written(node), fallbacks=compiled.configuration.fallbacks or None)
        if mode == "cli" or context is None:
            return node
        config = context.config
        reference = _reference(node.model, node.provider, node.reasoning_effort, config, available)
        try:
            model, _ = models.resolve(reference, config.settings, config.model, available, config.dynamic_aliases)
        except WorkflowError as error:
            rule = "node_model_known" if "model" in node.attributes or not node.model else "stylesheet_model_known"
            found = Diagnostic(rule, "warning", f"{node.id}: {error.failure.message}", node.line, node_id=node.id)
            unknown.setdefault(node.model, found)
            return replace(node, model=reference)
        fallbacks = {name: _fallback(name, model, config, prices) for name in compiled.configuration.fallbacks}
        for name in (name for name, found in fallbacks.items() if found is None):
            context.warn(f"Pi has no model or credentials for {name!r} in `run.model.fallbacks`, so it is left out.")
        return replace(node, model=reference, fallbacks=list(filter(None, fallbacks.values())) if fallbacks else None)

    def assign_graph(graph: Graph) -> Graph:
        return replace(graph, nodes={name: assign_node(node, graph) for name, node in graph.nodes.items()})

    return replace(compiled, graph=assign_graph(compiled.graph)), list(unknown.values())


def _with_defaults(node: GraphNode, graph: Graph, configuration: Configuration) -> GraphNode:
    """Fill in the default model. The default provider applies only to a node that names no model."""
    if node.model:
        return node
    provider = node.provider or configuration.provider or graph.default_provider
    return replace(node, model=configuration.model or graph.default_model, provider=provider)


def _as_written(node: GraphNode) -> str | None:
    """Format the parts of `provider/name:effort` that the node sets, for a worker, since only it knows its models."""
    name, written = models.parse(node.model or "")
    if name and node.provider and "/" not in name:
        name = f"{node.provider}/{name}"
    return ":".join([name, *filter(None, [written or node.reasoning_effort])]) or None


async def assign_models_on_worker(options: dict[str, Json], context: LaunchContext) -> dict[str, Json]:
    """Resolve the models in the options of a remote node's agent to this machine's names for them."""
    snapshot, config = await context.resolver.snapshot(), context.config
    name, effort = models.parse(options.get("model") or "")
    provider, _, rest = name.partition("/")
    if not rest or name in snapshot.models:
        provider, rest = "", name
    reference = _reference(rest or None, provider, effort, config, snapshot.models)
    model, _ = models.resolve(reference, config.settings, config.model, snapshot.models, config.dynamic_aliases)
    fallbacks = [_fallback(each, model, config, snapshot.prices) for each in options.get("fallbacks") or []]
    return options | {"model": reference, "fallbacks": list(filter(None, fallbacks)) if fallbacks else None}


def _is_alias(name: str, config: RunConfig) -> bool:
    return name in config.settings.model_aliases or name in config.dynamic_aliases


def _reference(
    model: str | None, provider: str | None, effort: str | None, config: RunConfig, available: list[str]
) -> str | None:
    """Return the `model` option for an agent call: an alias or a full name, with its effort."""
    if model is None:
        return f"{models.parse(config.model).name}:{effort}" if config.model and effort else None
    name, written = models.parse(model)
    effort = written or effort
    if _is_alias(name, config):
        return f"{name}:{effort}" if effort else name
    return f"{_find_model(name, provider, available) or name}:{effort or _DEFAULT_EFFORT}"


def _fallback(name: str, model: str, config: RunConfig, prices: dict[str, float]) -> str | None:
    """Resolve a fallback. A provider's name means its model nearest in price to `model`; the latest wins a tie."""
    if _is_alias(name, config):
        return name
    provider, _, rest = name.partition("/")
    provider = _PROVIDERS.get(provider, provider)
    if not rest and (own := [each for each in prices if each.partition("/")[0] == provider]):
        latest = models.latest_first(own)
        return min(latest, key=lambda each: abs(math.log1p(prices[each]) - math.log1p(prices[model])))
    return _find_model(name, None, list(prices)) or _find_model(rest or name, provider, list(prices))


def _find_model(name: str, provider: str | None, available: list[str]) -> str | None:
    """Find an available model, preferring the named provider. A family's name, such as `sonnet`, means its latest."""
    if name in available:
        return name
    matches = [each for each in available if each.partition("/")[2] == name]
    if not matches and not re.search(r"[\d/]", name):
        matches = models.family(name, available)
    wanted = _PROVIDERS.get(provider or "", provider)
    return min(matches, key=lambda each: each.partition("/")[0] != wanted, default=None)

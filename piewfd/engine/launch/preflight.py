"""Finds the mistakes in a call whose options are known before the run starts."""

from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.program import LiteralCall
from piewfd.harnesses.options import agent_options, likely_mistakes
from piewfd.harnesses.preparation import hooks
from piewfd.operations.agent.children import refuse_children
from piewfd.operations.shell.handler import ShellHandler, require_fit_for_worker
from piewfd.operations.tool import tool_named


def call_of(role: str) -> LiteralCall:
    """Return a call of an agent that has only this role."""
    return LiteralCall("agent", 0, {"role": role}, complete=True)


async def examine(call: LiteralCall, context: LaunchContext) -> None:
    """Raise the error that the call would fail with, as far as its literal options tell."""
    context.names_queues |= call.names_queue
    if call.kind == "agent" and (call.names_queue or context.config.choices.on):
        refuse_children([*agent_options(call.options).tools, *call.tools])  # the rest is for its worker to check
    elif call.kind == "shell":
        options = ShellHandler.parse("", call.options).options
        if call.names_queue or context.config.choices.on:
            require_fit_for_worker(options)
    elif call.kind == "tool":
        tool_named(call.options["name"], context.config.choices.tools)
    elif call.kind == "agent":
        await _examine_agent(call, context)


async def _examine_agent(call: LiteralCall, context: LaunchContext) -> None:
    """Resolve an agent's configuration. A user's hooks may have effects, so what they could change is not checked."""
    options, resolver = agent_options(call.options), context.resolver
    context.harness.require_for(options)
    if not context.has_agents:  # a dry run with no Pi
        return
    registered = (await resolver.snapshot()).registered
    hooks.refuse_undeclared(registered, call.options)
    for warning in likely_mistakes(call.options, hooks.declared_options(registered.preparation_hooks)):
        context.warn(warning, call.line)
    if call.tools:  # the literal members of a list that is partly computed; the rest may well be "!*"
        options = agent_options({**call.options, "tools": ["!*", *call.tools]})
    applying = hooks.hooks_for(registered, call.options)
    bundled = [hook for hook in applying if hooks.is_bundled(hook)]
    for hook in applying if call.complete else bundled:
        await hooks.validate_options(hook, call.options)
    configuration, is_final = await resolver.configure(call.options, options, bundled), applying == bundled
    if "/" in (options.model or "") or (is_final and (options.model or call.complete)):
        with context.allowing_missing_models(call.line):
            await resolver.model(call.options, configuration)
    for reference in options.fallbacks or []:
        with context.allowing_missing_models(call.line):
            await resolver.fallback(reference, "off")
    # A hook or a computed option could turn on an extension that the settings turn off, and its tools with it.
    if (is_final and (call.complete or "extensions" in call.options)) or not await resolver.turns_off_extensions():
        await resolver.resources(options, configuration)

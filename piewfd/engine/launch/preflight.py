"""All that can be found wrong with a workflow before anything is paid for. `check` reports it; a launch obeys it."""

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.program import LiteralCall, Outline
from piewfd.engine.scripts.saved import SavedScripts
from piewfd.harnesses.options import agent_options, likely_mistakes
from piewfd.harnesses.preparation import preparers
from piewfd.operations.agent.children import refuse_children
from piewfd.operations.shell.handler import ShellHandler, require_fit_for_sandbox, require_fit_for_worker
from piewfd.operations.tool import tool_named

_FALLEN_BACK_FROM = (Code.MISSING_WORKFLOW, Code.UNKNOWN_AGENT_TYPE)
"""Scripts try for a plugin's workflow or agent, and catch the failure."""


async def mistakes(outline: Outline, context: LaunchContext, saved: SavedScripts, sandbox: str | None) -> list[Failure]:
    """In the order of their lines. Lesser ones become the context's warnings."""
    found = list(outline.problems)
    for warning in outline.warnings:
        context.warn(warning.message, warning.line)
    for call in [*outline.calls, *await _foreseen(context)]:
        try:
            if call.kind == "function":
                await saved.file_of(call.options["name"], context.resolver)
            elif call.kind == "shell":
                require_fit_for_sandbox(ShellHandler.parse("", call.options).options, sandbox)
            await examine(call, context)
        except WorkflowError as error:
            if error.code in _FALLEN_BACK_FROM:
                context.warn(error.failure.message, call.line)
                continue
            found.append(Failure(error.code, error.failure.message, call.line or None))
    return sorted(found, key=lambda failure: failure.line or 0)


def refusal(mistake: Failure, context: LaunchContext) -> WorkflowError:
    """A warning may be the cause: a broken models.json, say, or project settings that are not trusted."""
    notes = [warning for warning, line in context.warnings.items() if line is None]
    lines = [f"Note: {note}" for note in notes if not note.endswith(mistake.message)]
    return WorkflowError(mistake.code, "\n".join([mistake.message, *lines]), mistake.line)


async def _foreseen(context: LaunchContext) -> list[LiteralCall]:
    """The calls that the script's functions are known to make."""
    casts = (await context.resolver.survey()).registered.casts if context.functions else {}
    return [call_of(role) for name in context.functions for role in casts.get(name, [])]


def call_of(role: str) -> LiteralCall:
    return LiteralCall("agent", 0, {"role": role}, complete=True)


async def examine(call: LiteralCall, context: LaunchContext) -> None:
    context.names_queues |= call.names_queue
    if call.kind == "agent" and (call.names_queue or context.config.choices.on):
        refuse_children([*agent_options(call.options).tools, *call.tools])  # the rest is for its worker to judge
    elif call.kind == "shell":
        options = ShellHandler.parse("", call.options).options
        if call.names_queue or context.config.choices.on:
            require_fit_for_worker(options)
    elif call.kind == "tool":
        tool_named(call.options["name"], context.config.choices.tools)
    elif call.kind == "agent":
        await _examine_agent(call, context)


async def _examine_agent(call: LiteralCall, context: LaunchContext) -> None:
    """The user's hooks may have effects, so only bundled ones run here. What the others could change is not judged."""
    options, resolver = agent_options(call.options), context.resolver
    if not context.has_agents:  # a dry run with no Pi
        return
    registered = (await resolver.survey()).registered
    preparers.require_owners(registered, call.options)
    for warning in likely_mistakes(call.options, preparers.declared(registered.preparers)):
        context.warn(warning, call.line)
    if call.tools:  # the literal members of a list that is partly computed; the rest may well be "!*"
        options = agent_options({**call.options, "tools": ["!*", *call.tools]})
    hooks = preparers.due(registered, call.options)
    bundled = [hook for hook in hooks if preparers.is_bundled(hook)]
    for hook in hooks if call.complete else bundled:
        await preparers.require_fit(hook, call.options)
    configuration, is_final = await resolver.configure(call.options, options, bundled), hooks == bundled
    if "/" in (options.model or "") or (is_final and (options.model or call.complete)):
        with context.excusing_models(call.line):
            await resolver.model(call.options, configuration)
    for reference in options.fallbacks or []:
        with context.excusing_models(call.line):
            await resolver.fallback(reference, "off")
    # A hook or a computed option could turn on an extension that the settings turn off, and its tools with it.
    if (is_final and (call.complete or "extensions" in call.options)) or not await resolver.holds_back_extensions():
        await resolver.resources(options, configuration)

"""The Pi in which a person looks at a copy of an agent's session. It can read files, and change none."""

from pathlib import Path

import anyio
import msgspec

from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Copy, Open
from piewfd.engine.trust import catalog_anew, second_opinion
from piewfd.harnesses.pi import pi
from piewfd.harnesses.pi.pi import command_for, find_pi
from piewfd.harnesses.pi.pool import HostPool
from piewfd.harnesses.pi.process import with_our_modules
from piewfd.harnesses.preparation.resources import AgentResources, left_by
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.agent.terminal.panes import title_of
from piewfd.store.journal import Journal
from piewfd.views.agents.transcript import end_of

_READING_TOOLS = ("read", "grep", "find", "ls")
_NO_MCP_TOOLS = "mcp__"  # Pi lets all of those past a list that has no such name
_EXTENSION = Path(pi.__file__).with_name("extension") / "read-only-copy.ts"


async def copy_of(run: RunState, journal: Journal, agent: Operation, env: Environment, hosts: HostPool) -> Copy | None:
    """None if the agent has no session."""
    if not agent.agent.prepared or not agent.agent.attempts:
        return None
    if not await anyio.Path(transcript := journal.directory / agent.agent.attempts[-1].transcript).exists():
        return None
    resources = await journal.read(agent.agent.prepared.resources, AgentResources)
    if set_up := agent.agent.attempts[-1].set_up:
        resources = left_by(set_up, resources)
    prompt = msgspec.json.decode(await journal.unpack(agent.agent.system_prompt)) if agent.agent.system_prompt else None
    is_trusted = run.config.relies_on_trust
    if found := await second_opinion(run.config, catalog_anew(run, hosts, env)):
        is_trusted = found.trusted and not found.unasked
        extensions = [each for each in resources.extensions if each in found.extensions]
        resources = msgspec.structs.replace(resources, extensions=extensions)
    command = await anyio.to_thread.run_sync(_pi, run, agent, resources, env, is_trusted)
    section = agent.agent.attempts[-1].section
    length = await anyio.to_thread.run_sync(lambda: end_of(section, transcript.read_bytes()))
    return Copy(command, str(transcript), prompt, length or None)


def _pi(run: RunState, agent: Operation, resources: AgentResources, env: Environment, is_trusted: bool) -> Open:
    """Skills and context files are in the system prompt, and the model is in the session."""
    worktree = run.worktrees.get(agent.worktree or "")
    cwd = worktree.cwd if worktree and Path(worktree.cwd).is_dir() else run.created.cwd
    extensions = [each for each in resources.extensions if each.startswith("builtin:") or Path(each).exists()]
    command = [
        *command_for(find_pi(env, cwd), env),
        "--approve" if is_trusted else "--no-approve",
        *("--no-extensions", "--no-mcp", "--no-skills", "--no-context-files"),
        *("--tools", ",".join([*(name for name in resources.tools if name in _READING_TOOLS), _NO_MCP_TOOLS])),
        *(word for each in [*extensions, str(_EXTENSION)] for word in ("--extension", each)),
    ]
    return Open(command, cwd, {**with_our_modules(env), "PWD": cwd, "PIEWF_COPY_OF": title_of(run.run_id, agent)})

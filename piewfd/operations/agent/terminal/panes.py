"""Opens tmux and Herdr panes. Each runs `piewfctl attach` with only the run's ID and the agent's number."""

import os
import re
import shlex
import sys
from typing import Literal

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, store_home
from piewf_protocol.settings import Settings
from piewf_protocol.terminal import Pane
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.capture import run_command

_ANSWER_SECONDS = 10
_WIDE_COLUMNS = 160
_PI_VARIABLES = ("PIEWF_PI", "PIEWF_LAUNCHER_PI", "PIEWF_LAUNCHER_NODE", "PI_CODING_AGENT_DIR", "PI_OFFLINE")
"""What a pane needs to find Pi. They go on a command line, which anyone can read, so none may be a secret."""


def _multiplexer_of(env: Environment) -> Literal["tmux", "herdr"] | None:
    if env.get("HERDR_ENV") == "1" and env.get("HERDR_PANE_ID") and env.get("HERDR_SOCKET_PATH"):
        return "herdr"
    return "tmux" if env.get("TMUX") and env.get("TMUX_PANE") else None


def is_for_every_agent(settings: Settings, env: Environment) -> bool:
    """Tell whether the settings ask for a pane for every agent, and a multiplexer can open one."""
    herdr = settings.extension_settings.get("herdr") or {}
    return bool(herdr.get("enableFullyInspectableMode") and _multiplexer_of(env))


async def open_beside(env: Environment, run: RunState, agent: Operation) -> Pane:
    """Split the caller's pane, attach to the agent in the new one, and focus it."""
    command = [*_attach_command(run.run_id, agent), "--linger"]
    match _multiplexer_of(env):
        case "tmux":
            here = ("-t", env["TMUX_PANE"])
            width = int(await _tmux(env, "display-message", "-p", *here, "#{pane_width}") or 0)
            direction = "-h" if width >= _WIDE_COLUMNS else "-v"
            return await _tmux_pane(env, ["split-window", direction, *here], command)
        case "herdr":
            here = ("--pane", env["HERDR_PANE_ID"])
            width = _width_in(await _herdr(env, "pane", "layout", *here), here[1])
            direction = "right" if width >= _WIDE_COLUMNS else "down"
            return await _herdr_pane(env, ["pane", "split", here[1], "--direction", direction, "--focus"], command)
        case None:
            raise WorkflowError(
                Code.INVALID_REQUEST,
                f"A new pane needs tmux or Herdr. In another terminal: piewfctl attach {run.short_id} {agent.number}",
            )


def title_of(run_id: str, agent: Operation) -> str:
    return f"{agent.caption} (agent {agent.number} of {run_id[:8]})"


async def open_in_background(env: Environment, run_id: str, cwd: str, agent: Operation) -> Pane:
    """Attach to the agent in a new window or workspace, without moving the focus."""
    # tmux would run a `#(…)` in a name, and both would take a leading `-` for a flag.
    words = re.sub(r"[^\w.,:/ -]+", " ", agent.caption).split()
    name, command = f"{agent.number} {' '.join(words)}"[:40].strip(), _attach_command(run_id, agent)
    if _multiplexer_of(env) == "herdr":
        return await _herdr_pane(env, ["workspace", "create", "--cwd", cwd, "--label", name, "--no-focus"], command)
    session = await _tmux(env, "display-message", "-p", "-t", env["TMUX_PANE"], "#{session_id}")
    return await _tmux_pane(env, ["new-window", "-d", "-t", f"{session}:", "-n", name], command)


def _attach_command(run_id: str, agent: Operation) -> list[str]:
    return [sys.executable, "-P", "-m", "piewfctl", "attach", run_id, str(agent.number)]


def _variables(flag: str, env: Environment) -> list[str]:
    passed = {"PIEWF_HOME": str(store_home(os.environ))} | {name: env[name] for name in _PI_VARIABLES if name in env}
    return [word for name, value in passed.items() for word in (flag, f"{name}={value}")]


async def _tmux_pane(env: Environment, creation: list[str], command: list[str]) -> Pane:
    """Create a pane that runs the command. tmux uses no shell for a command of several words."""
    return Pane("tmux", await _tmux(env, *creation, "-P", "-F", "#{pane_id}", *_variables("-e", env), "--", *command))


async def _tmux(env: Environment, *arguments: str) -> str:
    escaped = [re.sub(r";\Z", r"\\;", each) for each in arguments]  # tmux takes a final `;` for a separator.
    return (await _call(env, "tmux", *escaped)).decode(errors="replace").strip()


async def _herdr_pane(env: Environment, creation: list[str], command: list[str]) -> Pane:
    """Create a pane, and have its shell `exec` the command, so that the pane closes when that ends."""
    match await _herdr(env, *creation, *_variables("--env", env)):
        case {"pane": {"pane_id": str(pane)}} | {"root_pane": {"pane_id": str(pane)}}:
            await _call(env, "herdr", "pane", "run", pane, f"exec {shlex.join(command)}")
            return Pane("herdr", pane)
    raise _no_pane("herdr", "Its answer names no pane")


async def _herdr(env: Environment, *arguments: str) -> Json:
    try:
        return msgspec.json.decode(await _call(env, "herdr", *arguments), type=dict).get("result")
    except msgspec.DecodeError:
        raise _no_pane("herdr", "Its answer is not the JSON that was expected") from None


def _width_in(answer: Json, pane: str) -> int:
    match answer:
        case {"layout": {"panes": list(panes)}}:
            for each in panes:
                match each:
                    case {"pane_id": found, "rect": {"width": int(width)}} if found == pane:
                        return width
    return 0


async def _call(env: Environment, *command: str) -> bytes:
    try:
        status, output = await run_command(command, cwd="/", env=env, seconds=_ANSWER_SECONDS)
    except OSError as error:  # This includes TimeoutError.
        raise _no_pane(command[0], error.strerror or "It did not answer") from None
    if status != 0:
        raise _no_pane(command[0], f"It said: {output.last_line or 'nothing'}")
    return bytes(output.stdout)


def _no_pane(program: str, cause: str) -> WorkflowError:
    return WorkflowError(
        Code.CONFIG_ERROR, f"`{program}` opened no pane. {cause}. `piewfctl attach` works in any terminal."
    )

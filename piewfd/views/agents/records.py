"""Describe a run, its agents and their attempts as the JSON records that extensions' attempt actions receive."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.states import ENDED
from piewf_protocol.transport import LOCAL
from piewfd.model.operation import Operation
from piewfd.model.progress import Attempt
from piewfd.model.state import RunState

Record = dict[str, Json]


class Recorder(msgspec.Struct, frozen=True):
    """A builder of those records from one run's state."""

    run: RunState
    directory: Path
    tools: Mapping[str, list[str]]
    """The tools that each agent was prepared with, by the agent's path."""

    def of_run(self) -> Record:
        run, created = self.run, self.run.created
        agents = [each for each in run.operations.values() if each.path in self.tools]
        return _without_none(
            id=run.run_id,
            workflowName=created.name,
            cwd=created.cwd,
            sessionId=created.session_id or "",
            state=run.state,
            error=run.error,
            agents=[self.of_agent(agent) for agent in agents],
            agentSessions=[self._session(each) for agent in agents for each in agent.agent.attempts if each.session],
        )

    def of_subagent(self, agent: Operation) -> Record:
        """Return the short record of an agent, for an action that sees it as a subagent."""
        run = self.run
        is_stopped = agent.state == "cancelled" or run.state in ENDED
        return _without_none(
            id=run.agent_id(agent) if agent.request.parent else run.run_id,
            name=agent.display_label,
            label=agent.request.label,
            state=agent.state if agent.outcome else "stopped" if is_stopped else "running",
            structuralPath=agent.structural_path,
        )

    def of_agent(self, agent: Operation) -> Record:
        run, parent = self.run, self.run.parent_agent(agent.request)
        caller = run.operations.get(agent.request.parent or "")
        setup = self._setup(agent, agent.agent.attempts[-1] if agent.agent.attempts else None)
        return _without_none(
            id=run.agent_id(agent),
            name=agent.display_label,
            label=agent.request.label,
            path=agent.path,
            state=agent.state,
            parentId=parent and run.agent_id(parent),
            structuralPath=agent.structural_path,
            parentBreadcrumb=caller and caller.caption,
            worktreeOwner=agent.worktree,
            role=agent.role,
            model=setup["model"],
            tools=setup["tools"],
            attempts=len(agent.agent.attempts),
            startedAt=agent.started_at,
            durationMs=agent.usage.duration_ms,
            lastEventAt=agent.last_event_at,
            accounting=agent.spent,
        )

    def of_attempts(self, agent: Operation) -> list[Record]:
        return [
            _without_none(
                attempt=number,
                transport=attempt.transport,
                session=self._session(attempt),
                setup=self._setup(agent, attempt),
                error=attempt.error or (agent.error if number == len(agent.agent.attempts) else None),
                accounting=attempt.spent,
            )
            for number, attempt in enumerate(agent.agent.attempts, 1)
        ]

    def _session(self, attempt: Attempt) -> Json:
        if attempt.session and attempt.session.transport == LOCAL:
            locator = {"sessionFile": str(self.directory / attempt.transcript)}
            return msgspec.structs.replace(attempt.session, locator=attempt.session.locator or locator)
        return attempt.session

    def _setup(self, agent: Operation, attempt: Attempt | None) -> Record:
        """Return the model, tools and folder that an attempt used, after any setup hooks."""
        hooked = attempt.set_up if attempt else None
        chosen, worktree = hooked or agent.agent.prepared, self.run.worktrees.get(agent.worktree or "")
        assert chosen
        provider, _, model = chosen.model.partition("/")
        return {
            "hookNames": hooked.hooks if hooked else [],
            "model": {"provider": provider, "model": model, "thinking": chosen.thinking},
            "tools": hooked.tools if hooked else self.tools[agent.path],
            "cwd": (hooked or worktree or self.run.created).cwd,
        }


def _without_none(**fields: Json) -> Record:
    return {name: value for name, value in fields.items() if value is not None}

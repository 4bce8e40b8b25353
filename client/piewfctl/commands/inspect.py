"""`piewfctl inspect`: prints this folder's runs and agents, grouped by Pi session."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetStatus, GetTree, List
from piewf_protocol.results import Status
from piewf_protocol.states import ENDED
from piewf_protocol.tree import GROUP_KINDS, Listed, Node
from piewfctl.client import Client
from piewfctl.text import (
    budget_lines,
    first_line,
    local_time,
    print_json,
    print_table,
    printable,
    spending,
    tell,
    totals,
)

_NO_SESSION = "cli"
"""Stands for the session of a run that no Pi launched, as it does in the store."""


Sessions = dict[str, list[Listed]]


def inspect(options: Namespace) -> None:
    cwd = str(Path.cwd())
    with Client() as client:
        launched_here = [run for run in client.call(List(cwd=cwd, legacy=True)) if run.cwd == cwd]
        sessions = _by_session(launched_here, options.session)
        if options.failed:
            sessions = {name: [run for run in runs if run.state == "failed"] for name, runs in sessions.items()}
        if options.json:
            header = {"schemaVersion": 1, "cwd": cwd}
            each = [
                header | {"sessionId": name, "runs": [_as_json(client, run) for run in runs]}
                for name, runs in sessions.items()
                if runs or options.session
            ]
            print_json(each[0] if options.session else header | {"sessions": each})
        elif not any(sessions.values()):
            tell("No run has failed here." if options.failed else "No run was launched in this folder.")
        elif options.summary or options.failed:
            _print_summary(sessions)
        else:
            _print_in_full(client, sessions)


def _by_session(runs: list[Listed], wanted: str | None) -> Sessions:
    sessions: Sessions = {}
    for run in runs:
        sessions.setdefault(run.session_id or _NO_SESSION, []).append(run)
    if not wanted:
        return sessions
    names = [wanted] if wanted in sessions else [name for name in sessions if name.startswith(wanted)]
    if len(names) != 1:
        fault = "More than one session" if names else "No session"
        message = f"{fault} with runs in this folder has an ID that starts with {wanted!r}."
        raise WorkflowError(Code.RUN_NOT_FOUND, f"{message} `piewfctl inspect --summary` lists them.")
    return {names[0]: sessions[names[0]]}


def _print_summary(sessions: Sessions) -> None:
    rows = [
        (name, run.run_id[:8], run.workflow_name, run.state, local_time(run.created_at), _outcome(run))
        for name, runs in sessions.items()
        for run in runs
    ]
    print_table([("SESSION", "RUN", "NAME", "STATE", "STARTED", "OUTCOME"), *rows], spare=["STARTED"])


def _outcome(run: Listed) -> str:
    return first_line(str(run.error)) if run.error else totals(run.usage)


def _print_in_full(client: Client, sessions: Sessions) -> None:
    for name, runs in sessions.items():
        print("Launched outside Pi" if name == _NO_SESSION else printable(f"Session {name}"))
        for run in runs:
            facts = f"{run.state}, {totals(run.usage)}, started {local_time(run.created_at)}"
            print(printable(f"  {run.run_id[:8]}  {run.workflow_name} ({facts})"))
            if run.error:
                print(printable(f"    {first_line(str(run.error))}"))
            if status := _status(client, run):
                for line in _details(status):
                    print(printable(f"    {line}"))
        print()
    print("`piewfctl transcript RUN AGENT`, or `transcript FILE`, prints an agent's conversation.")


def _details(run: Status) -> Iterator[str]:
    yield from (f"Budget, {gauge}" for gauge in budget_lines(run, run.usage))
    yield from (f"Warning: {first_line(warning)}" for warning in run.warnings)
    for agent in run.agents:
        facts = agent.state, agent.model, spending(agent.accounting.tokens, agent.accounting.cost)
        yield f"{agent.id.rpartition(':')[2]}. {agent.title} ({', '.join(filter(None, facts))})"
        if agent.transcript:
            yield f"  {agent.transcript}"


def _status(client: Client, run: Listed) -> Status | None:
    """Fetch a run's status, or None if it is damaged or was just deleted, which must not hide the others."""
    try:
        return client.call(GetStatus(run_id=run.run_id))
    except WorkflowError as error:
        if error.code in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
            return None
        raise


def _as_json(client: Client, run: Listed) -> dict[str, Json]:
    """Describe a run in the JSON format of pi-extensible-workflows, for the scripts that read that."""
    status = _status(client, run)
    tree = client.call(GetTree(run_id=run.run_id)) if status else None
    work, legacy = list(_operations(tree.nodes)) if tree else [], tree.legacy if tree else None
    fields = {
        "schemaVersion": 1,
        "runId": run.run_id,
        "sessionId": run.session_id or _NO_SESSION,
        "workflowName": run.workflow_name,
        "state": run.state,
        "createdAt": _iso(run.created_at),
        "updatedAt": _iso(run.updated_at),
        "terminalAt": _iso(run.updated_at) if run.state in ENDED else None,
        "usage": run.usage,
        "agents": [
            {"id": each.id, "name": each.title, "label": each.label, "state": each.state, "attempts": each.attempt or 0}
            | ({"role": each.role} if each.role else {})
            for each in (status.agents if status else [])
        ],
        "error": run.error,
        "failedAt": status and status.failed_at,
        "replayablePaths": [each.id for each in work if each.state == "completed"],
        "incompletePaths": [each.id for each in work if each.state != "completed"],
        "artifacts": _artifacts(run),
    }
    fields |= msgspec.to_builtins(legacy) if legacy else {}
    return {key: value for key, value in fields.items() if value is not None}


def _artifacts(run: Listed) -> dict[str, str]:
    """Name a run's files. A run of piewfd has one log in place of a state, a journal and a summary."""
    own = {"journalPath": "events.jsonl"}
    legacy = {"statePath": "state.json", "journalPath": "journal.json", "summaryPath": "summary.json"}
    shared = {"snapshotPath": "snapshot.json", "workflowPath": "workflow.js", "resultPath": "result.json"}
    files = (legacy if run.legacy else own) | shared
    return {"runDirectory": run.run_directory} | {key: f"{run.run_directory}/{name}" for key, name in files.items()}


def _operations(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.kind not in GROUP_KINDS:
            yield node
        yield from _operations(node.children)


def _iso(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

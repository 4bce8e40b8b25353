"""Run folders as pi-extensible-workflows lays them out."""

import hashlib
import json
import uuid

from piewfd.store.layout import run_directory


def leave_run(world, state="completed", *, session="old-session", day=1, **fields):
    """Gives its folder, whose name is its ID."""
    run_id = str(uuid.uuid4())
    folder = run_directory(world.store, str(world.project), session, run_id)
    said = {"type": "message", "message": {"role": "user", "content": "Review the parser"}}
    transcript = world.write(world.root / "sessions" / f"{run_id}.jsonl", json.dumps(said) + "\n")
    agent = {
        "id": f"{run_id}:1",
        "path": f"{run_id}:1",
        "name": "reviewer",
        "state": state if state in ("completed", "failed") else "running",
        "structuralPath": ["review", "parser"],
        "resultPath": "agent/review/parser/callsite%3A9/occurrence%3A1",
        "prompt": "cut in the middle of \ud83d",
        "model": {"provider": "acme", "model": "large", "thinking": "low"},
        "tools": ["read"],
        "attempts": 1,
        "accounting": {"input": 900, "output": 100, "cacheRead": 0, "cacheWrite": 0, "cost": 0.25},
        "attemptDetails": [
            {"attempt": 1, "transport": "local", "session": {"locator": {"sessionFile": str(transcript)}}}
        ],
    }
    identity = {"id": run_id, "workflowName": "old review", "cwd": str(world.project), "sessionId": session}
    files = {
        "state.json": {**identity, "state": state, "agents": [agent], "agentSessions": [], **fields},
        "snapshot.json": {"identityVersion": 6, "script": "return args", "args": {"it's": 1}},
        "journal.json": {"completed": {"shell/1": {"path": "shell/1", "value": {"exitCode": 0}}}},
        "summary.json": {
            "createdAt": f"2020-01-{day:02}T10:00:00.000Z",
            "updatedAt": f"2020-01-{day:02}T10:01:00.000Z",
        },
        "workflow.js": "return args",
    }
    world.store.mkdir(mode=0o700, exist_ok=True)
    for name, content in files.items():
        world.write(folder / name, content)
    return folder


def fingerprint(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in [folder, *folder.rglob("*")]
    }

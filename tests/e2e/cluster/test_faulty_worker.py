"""A worker that says what none of ours would. It is played here, over the real Temporal and the real git remote."""

import asyncio
import base64
import json
from datetime import timedelta

import anyio
import msgspec
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from piewfd.operations.remote.cluster import AttemptRefs
from piewfd.operations.remote.wire import ACTIVITY, ActivityInput, TaskSpec
from piewfd.workspaces.git import Git
from tests.support.world import until

EQUIPMENT = {"tools": [], "extensions": [], "skills": [], "contextFiles": []}


def event(type, **fields):
    return {"type": type, "path": "", **fields}


def prepared(resources=EQUIPMENT):
    return event("agent.prepared", model="a/b", thinking="off", equipment={"value": resources})


def started(transcript="transcripts/1-1.jsonl"):
    return [prepared(), event("agent.started", attempt=1, transcript=transcript)]


def piece(offset, text):
    return {"name": "transcripts/1-1.jsonl", "offset": offset, "content": base64.b64encode(text).decode()}


DONE = {"outcome": event("operation.completed", value={"value": "fine"})}
FAILURE = {"code": "WORKTREE_FAILED", "message": "It could not tidy up."}

# What is sent back for each prompt. The first is the only agent whose transcript is 1-1.
SOUND = {
    "in pieces": {
        "parcels": [
            {"events": started(), "transcripts": [piece(0, b"1\n2\n")]},
            {"transcripts": [piece(2, b"3\n")]},
            {"transcripts": [piece(4, b"4\n")], **DONE},
        ]
    },
    "fails once it is done": {"parcels": [DONE], "receipt": FAILURE},
}
FAULTY = {
    "a garbled heartbeat": {"beat": {"saved": "many"}},
    "a heartbeat out of order": {"beat": {"events": [event("agent.replied", text={})]}},
    "a garbled receipt": {"receipt": 7},
    "a garbled parcel": {"parcels": [{"events": [event("run.completed")], **DONE}]},
    "an option for a commit": {"parcels": [{"files": "--all", **DONE}]},
    "garbled equipment": {"parcels": [{"events": [prepared("none")], **DONE}]},
    "a file of the daemon's": {"parcels": [{"events": started("../private"), **DONE}]},
    "another's transcript": {"parcels": [{"transcripts": [piece(0, b"mine\n")], **DONE}]},
}
ANSWERS = {**SOUND, **FAULTY, "nothing at all": {}}


def test_what_a_worker_gets_wrong_fails_its_own_operation_and_no_other(world, cluster):
    called_off = []

    @activity.defn(name=ACTIVITY)
    async def perform(sent: bytes) -> bytes:
        activity_input = msgspec.json.decode(sent, type=ActivityInput)
        post = AttemptRefs(Git(str(cluster.remote), world.env), activity_input.url, activity_input.run_id)
        answer = ANSWERS[prompt := (await post.unwrap(activity_input.commit, TaskSpec)).subject]
        last, files = activity_input.commit, await post.git("rev-parse", f"{activity_input.commit}^")
        for batch in answer.get("parcels", []):
            last = await post.wrap({"files": files, "events": [], "transcripts": [], "warnings": [], **batch}, last)
            await post.push(activity.info().activity_id, last)
        try:
            while "beat" in answer:
                activity.heartbeat(json.dumps(answer["beat"]).encode())
                await asyncio.sleep(0.2)
        except asyncio.CancelledError:
            called_off.append(prompt)
        return json.dumps(answer.get("receipt")).encode()

    async def work():
        client, often = await Client.connect(cluster.server.address), timedelta(seconds=0.2)
        async with Worker(
            client, task_queue=cluster.queue, activities=[perform], max_heartbeat_throttle_interval=often
        ):
            result = await anyio.to_thread.run_sync(world.result, run)
            await anyio.to_thread.run_sync(until, lambda: len(called_off) == 2)
            return result

    script = "return Promise.all(args.map((prompt) => agent(prompt).catch((error) => error.code)))"
    run = cluster.launch(script, args=list(ANSWERS), concurrency=16)

    assert dict(zip(ANSWERS, anyio.run(work), strict=True)) == {
        **dict.fromkeys(SOUND, "fine"),
        **dict.fromkeys(FAULTY, "VERSION_MISMATCH"),
        "nothing at all": "WORKER_UNRESPONSIVE",
    }
    assert (world.directory(run) / "transcripts" / "1-1.jsonl").read_text() == "1\n3\n4\n"
    world.stop_daemon()
    assert world.status(run).state == "completed"

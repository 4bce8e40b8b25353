"""What the scripted model answers when it is asked for a retro."""

import json

NARRATIVE = {
    "smoothness": "bumpy",
    "intent": "Keep notes.",
    "outcome": "They are kept.",
    "learnings": [{"category": "repo", "text": "The tests are slow."}],
    "friction_points": [{"kind": "tool_failure", "description": "A test failed.", "stage_id": "test"}],
    "open_items": [],
}
ANSWER = f"@result {json.dumps(NARRATIVE)}"


def retros(world):
    return [request for request in world.model.requests if request.task.startswith("Write the retrospective")]

"""An agent that fills its context, and a provider that answers the requests for its summary."""

import json

from tests.support.apis.anthropic import Anthropic
from tests.support.apis.server import server_sent
from tests.support.world import bash

PRINT = bash("yes 'Some forty-eight characters that fill the context' | head -n 950")
FILLS_THE_CONTEXT = "\n".join(["Work.", PRINT, PRINT, PRINT])
SUMMARY = "@say A summary."
SMALL_MODEL = [{"id": "echo", "contextWindow": 50_000, "cost": dict(Anthropic.prices)}]


class Billing(Anthropic):
    """Answers requests for a summary with these directives in turn, and lists the input tokens that it bills."""

    def __init__(self, *summaries):
        super().__init__()
        self.summaries, self.bills = list(summaries), []

    def translate(self, sent):
        if sent.get("tools"):
            return super().translate(sent)
        return {"messages": [{"role": "user", "content": self.summaries.pop(0)}], "tools": []}

    def stream(self, turn, usage):
        self.bills.append(usage.input + usage.cache_read + usage.cache_write)
        pieces = super().stream(turn, usage)
        if turn.fault == "drop":
            return iter([next(pieces), server_sent(json.loads(self.error(500, "Internal server error").body))])
        return pieces

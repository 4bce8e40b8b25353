"""Anthropic's Messages API, with the published rules of its prompt cache.

- A prompt is its tools, then its system blocks, then its messages' blocks. A hit needs an identical prefix.
- An entry is written only at a block with `cache_control`, of which there may be four, and only from 1,024 tokens.
- Each such block looks for an entry at itself and at the 19 blocks before it.
- An entry can be read only once the response that writes it has begun.
- A write costs 1.25 times the price of input, and a read a tenth.
"""

import hashlib
import itertools
import json
from typing import NamedTuple

from piewfctl.demo.model import Response
from tests.support.apis.schemas import check_for_claude
from tests.support.apis.server import Api, Rejected, Usage, server_sent, tokens_in

MAX_BREAKPOINTS = 4
SHORTEST_ENTRY = 1024
LOOKBACK = 20

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
_call_numbers = itertools.count(1)


class _Prefix(NamedTuple):
    digest: str
    tokens: int
    is_breakpoint: bool


class Anthropic(Api):
    name = "anthropic-messages"
    prices = (("input", 3), ("output", 15), ("cacheRead", 0.3), ("cacheWrite", 3.75))
    check_schema = staticmethod(check_for_claude)

    def __init__(self):
        self.entries = set()
        """Clear it to let the cache expire."""

    def translate(self, sent):
        if (count := sum("cache_control" in block for _, block in _blocks(sent))) > MAX_BREAKPOINTS:
            raise Rejected(f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {count}.")
        if any(block.get("type") == "text" and not block["text"].strip() for _, block in _blocks(sent)):
            raise Rejected("text content blocks must contain non-whitespace text")
        messages = [{"role": "system", "content": _content(sent.get("system", []))}]
        for message in sent["messages"]:
            blocks = _content(message["content"])
            results = [block for block in blocks if block["type"] == "tool_result"]
            messages += [{"role": "tool", "content": result["content"]} for result in results]
            if len(results) < len(blocks):
                messages.append({"role": message["role"], "content": blocks})
        tools = [{"name": tool["name"], "parameters": tool["input_schema"]} for tool in sent.get("tools", [])]
        return {"messages": messages, "tools": [{"function": tool} for tool in tools]}

    def error(self, status, message):
        kind = "overloaded_error" if status == 529 else _ERROR_TYPES.get(status, "api_error")
        return Response(status, json.dumps({"type": "error", "error": {"type": kind, "message": message}}))

    def meter(self, request):
        prefixes = _prefixes(request.sent)
        marks = [at for at, each in enumerate(prefixes) if each.is_breakpoint and each.tokens >= SHORTEST_ENTRY]
        searched = (each for at in marks for each in prefixes[max(at + 1 - LOOKBACK, 0) : at + 1])
        read = max((each.tokens for each in searched if each.digest in self.entries), default=0)
        cached = prefixes[marks[-1]].tokens if marks else 0
        return Usage(prefixes[-1].tokens - cached, cache_read=read, cache_write=cached - read)

    def began(self, request):
        written = (each for each in _prefixes(request.sent) if each.is_breakpoint and each.tokens >= SHORTEST_ENTRY)
        self.entries.update(each.digest for each in written)

    def stream(self, turn, usage):
        counts = {
            "input_tokens": usage.input,
            "output_tokens": 1,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "echo", "content": []}
        yield server_sent({"type": "message_start", "message": message | {"usage": counts}})
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": turn.text})] if turn.text else []
        for tool, arguments in turn.calls:
            call = {"type": "tool_use", "id": f"toolu_{next(_call_numbers)}", "name": tool, "input": {}}
            blocks.append((call, {"type": "input_json_delta", "partial_json": arguments}))
        for index, (block, delta) in enumerate(blocks):
            yield server_sent({"type": "content_block_start", "index": index, "content_block": block})
            yield server_sent({"type": "content_block_delta", "index": index, "delta": delta})
            yield server_sent({"type": "content_block_stop", "index": index})
        reason = "max_tokens" if turn.fault == "cut" else "tool_use" if turn.calls else "end_turn"
        end = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": usage.output}}
        yield server_sent({"type": "message_delta", **end})
        yield server_sent({"type": "message_stop"})


def _content(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks(sent):
    """Yield each block of a prompt with its role, in the order that the cache reads them."""
    yield from (("tool", tool) for tool in sent.get("tools", []))
    yield from (("system", block) for block in _content(sent.get("system", [])))
    yield from ((message["role"], block) for message in sent["messages"] for block in _content(message["content"]))


def _prefixes(sent):
    prefixes, digest, tokens = [], hashlib.sha256(sent["model"].encode()), 0
    for role, block in _blocks(sent):
        plain = {name: value for name, value in block.items() if name != "cache_control"}
        digest.update(json.dumps([role, plain]).encode())
        tokens += tokens_in(plain)
        prefixes.append(_Prefix(digest.hexdigest(), tokens, "cache_control" in block))
    return prefixes

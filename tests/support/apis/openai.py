"""OpenAI's Chat Completions and Responses APIs. Their servers report no cache hits."""

import itertools

from tests.support.apis.schemas import check_for_openai
from tests.support.apis.server import Api, server_sent

_PRICES = (("input", 2), ("output", 8), ("cacheRead", 0.2), ("cacheWrite", 0))
_call_numbers = itertools.count(1)


class Completions(Api):
    name, path, prices = "openai-completions", "/v1", _PRICES
    check_schema = staticmethod(check_for_openai)

    def translate(self, sent):
        return {"messages": sent["messages"], "tools": sent.get("tools", [])}

    def stream(self, turn, usage):
        def chunk(choice, **rest):
            return server_sent({"id": "chat_1", "choices": [{"index": 0, **choice}], **rest})

        yield chunk({"delta": {"role": "assistant", "content": turn.text}})
        for index, (tool, arguments) in enumerate(turn.calls):
            call = {"index": index, "id": f"call_{next(_call_numbers)}", "type": "function"}
            yield chunk({"delta": {"tool_calls": [call | {"function": {"name": tool, "arguments": arguments}}]}})
        reason = "length" if turn.fault == "cut" else "tool_calls" if turn.calls else "stop"
        counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
        yield chunk({"delta": {}, "finish_reason": reason}, usage=counts)
        yield "data: [DONE]\n\n"


class Responses(Api):
    name, path, prices = "openai-responses", "/v1", _PRICES
    check_schema = staticmethod(check_for_openai)

    def translate(self, sent):
        messages = [{"role": "system", "content": sent["instructions"]}] if sent.get("instructions") else []
        for item in sent["input"]:
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "content": item["output"]})
            elif item.get("type") != "function_call":
                messages.append({"role": item["role"], "content": item["content"]})
            elif messages[-1]["role"] != "assistant":  # A reply's text and calls are items of their own.
                messages.append({"role": "assistant"})
        return {"messages": messages, "tools": [{"function": tool} for tool in sent.get("tools", [])]}

    def stream(self, turn, usage):
        return map(server_sent, self.events(turn, usage))

    def events(self, turn, usage):
        yield {"type": "response.created", "response": {"id": "resp_1"}}
        text = {"type": "output_text", "text": turn.text}
        items = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}] if turn.text else []
        for tool, arguments in turn.calls:
            ids = {"id": f"fc_{(number := next(_call_numbers))}", "call_id": f"call_{number}"}
            items.append({"type": "function_call", **ids, "name": tool, "arguments": arguments})
        for index, item in enumerate(items):
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        counts = {"input_tokens": usage.input, "output_tokens": usage.output}
        yield {"type": "response.completed", "response": {"id": "resp_1", "status": "completed", "usage": counts}}

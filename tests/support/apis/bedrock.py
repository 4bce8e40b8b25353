"""Amazon Bedrock's ConverseStream API, with the rules that Claude has there for a tool's schema."""

import itertools
import json
import struct
import zlib
from urllib.parse import unquote

from piewfctl.demo.model import Response
from tests.support.apis.schemas import check_for_claude
from tests.support.apis.server import Api, Rejected

_ERROR_TYPES = {
    400: "ValidationException",
    403: "AccessDeniedException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_STRING_HEADER = 7
_call_numbers = itertools.count(1)


class Bedrock(Api):
    name = "bedrock-converse-stream"
    content_type = "application/vnd.amazon.eventstream"
    check_schema = staticmethod(check_for_claude)
    env = (("AWS_BEDROCK_FORCE_HTTP1", "1"), ("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "us-east-1"))

    def model_of(self, sent, path):
        return unquote(path.split("/")[-2])

    def translate(self, sent):
        tools = [tool["toolSpec"] for tool in sent.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
        functions = [{"name": tool["name"], "parameters": tool["inputSchema"]["json"]} for tool in tools]
        messages = [{"role": "system", "content": sent.get("system", [])}]
        for message in sent["messages"]:
            blocks = [block for block in message["content"] if "cachePoint" not in block]
            if any("text" in block and not block["text"].strip() for block in blocks):
                raise Rejected("The text field in the ContentBlock object is blank.")
            results = [block["toolResult"] for block in blocks if "toolResult" in block]
            messages += [{"role": "tool", "content": result["content"]} for result in results]
            if len(results) < len(blocks):
                messages.append({"role": message["role"], "content": blocks})
        return {"messages": messages, "tools": [{"function": function} for function in functions]}

    def error(self, status, message, kind=None):
        kind = kind or _ERROR_TYPES.get(status, "InternalServerException")
        return Response(status, json.dumps({"message": message}), headers={"x-amzn-ErrorType": kind})

    def stream(self, turn, usage):
        yield event("messageStart", role="assistant")
        if turn.text:
            yield event("contentBlockDelta", contentBlockIndex=0, delta={"text": turn.text})
            yield event("contentBlockStop", contentBlockIndex=0)
        for index, (tool, arguments) in enumerate(turn.calls, 1 if turn.text else 0):
            call = {"toolUseId": f"tooluse_{next(_call_numbers)}", "name": tool}
            yield event("contentBlockStart", contentBlockIndex=index, start={"toolUse": call})
            yield event("contentBlockDelta", contentBlockIndex=index, delta={"toolUse": {"input": arguments}})
            yield event("contentBlockStop", contentBlockIndex=index)
        reason = "max_tokens" if turn.fault == "cut" else "tool_use" if turn.calls else "end_turn"
        yield event("messageStop", stopReason=reason)
        counts = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.input + usage.output}
        yield event("metadata", usage=counts)


def event(kind, **payload):
    """Encode one message of an AWS event stream: its lengths, headers and payload, with their checksums."""
    fields = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for name, value in fields.items()
    )
    rest = headers + json.dumps(payload).encode()
    return _with_checksum(_with_checksum(struct.pack(">II", len(rest) + 16, len(headers))) + rest)


def _with_checksum(data):
    return data + struct.pack(">I", zlib.crc32(data))

"""Google's Gemini API."""

import json

from piewfctl.demo.model import Response
from tests.support.apis.schemas import check_for_gemini
from tests.support.apis.server import Api, server_sent

_STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class Gemini(Api):
    name, path = "google-generative-ai", "/v1beta"
    env = (("METADATA_SERVER_DETECTION", "none"),)
    check_schema = staticmethod(check_for_gemini)

    def model_of(self, sent, path):
        return path.rpartition("/")[2].partition(":")[0]

    def translate(self, sent):
        messages = [{"role": "system", "content": sent.get("systemInstruction", {}).get("parts", [])}]
        for content in sent["contents"]:
            results = [part["functionResponse"]["response"] for part in content["parts"] if "functionResponse" in part]
            messages += [{"role": "tool", "content": each.get("output", each.get("error"))} for each in results]
            if not results:
                role = "assistant" if content["role"] == "model" else "user"
                messages.append({"role": role, "content": content["parts"]})
        declared = (each for tool in sent.get("tools", []) for each in tool["functionDeclarations"])
        tools = [{"name": each["name"], "parameters": each["parametersJsonSchema"]} for each in declared]
        return {"messages": messages, "tools": [{"function": tool} for tool in tools]}

    def error(self, status, message, *details):
        error = {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL"), "details": details}
        return Response(status, json.dumps({"error": error}))

    def stream(self, turn, usage):
        parts = [{"text": turn.text}] if turn.text else []
        parts += [{"functionCall": {"name": tool, "args": json.loads(arguments)}} for tool, arguments in turn.calls]
        yield server_sent({"candidates": [{"content": {"role": "model", "parts": parts}}]})
        counts = {"promptTokenCount": usage.input, "candidatesTokenCount": usage.output}
        reason = "MAX_TOKENS" if turn.fault == "cut" else "STOP"
        yield server_sent({"candidates": [{"finishReason": reason}], "usageMetadata": counts})

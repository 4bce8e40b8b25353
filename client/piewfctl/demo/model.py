"""A fake OpenAI-compatible model on loopback that follows directives in its prompt, for the demo and the tests.

The task is a conversation's first user message, so notes, reminders and steering never change it. A reply depends on
the task and on how many replies precede it. Lines of the task that start with `@` are directives.

One turn each:
    @tool NAME JSON      call a tool
    @result JSON         call workflow_result with these arguments
    @say TEXT            answer in prose
For the turn before:
    @also NAME JSON      make this call too
For the turn that follows, or else for the default answer:
    @hold NAME           wait for `release(NAME)`
    @cut                 stop halfway, at the output limit
    @sleep MS            take so long
    @drop                lose the connection halfway, the first time
    @overflow            refuse, because the context is too long
For the whole task:
    @fail STATUS TIMES   answer its first TIMES requests with that HTTP status
    @usage IN OUT        the tokens that each turn reports (100 and 10 by default)
    @anew                in a later user message: it is the task from here on, as when a person asks for the next thing

After the last turn, the default answer is the last tool result, or else "echo:" and the task without its directives.
"""

import itertools
import json
import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple, Self

RESULT_TOOL = "workflow_result"
CONTEXT_WINDOW = 10_000_000
OUTPUT_LIMIT = 8192

_DIRECTIVE = re.compile("@[a-z]")  # This does not match the `@@` of a diff.

Object = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """A chat completion request that the model received."""

    body: Object
    headers: dict[str, str]
    """The HTTP headers, with names in lower case."""

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def messages(self) -> list[Object]:
        return list(self.body["messages"])

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools") or []]

    @property
    def system(self) -> str:
        return "\n".join(self.texts("system", "developer"))

    @property
    def task(self) -> str:
        """The first user message, or the latest one with `@anew`."""
        return self._since_task.texts("user")[0]

    @property
    def turn(self) -> int:
        """The number of replies since the task, so 0 for the first request."""
        return len(self._since_task.texts("assistant"))

    @property
    def _since_task(self) -> "Request":
        messages = self.messages
        anew = (n for n, each in enumerate(messages) if each["role"] == "user" and "@anew" in _text(each).split("\n"))
        return Request({"messages": messages[max(anew, default=0) :]}, self.headers)

    def texts(self, *roles: str) -> list[str]:
        """Return the text of each message that has one of these roles."""
        return [_text(message) for message in self.messages if message["role"] in roles]


def _text(message: Object) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@dataclass
class Turn:
    """One scripted reply, and any hold, delay or fault that goes with it."""

    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # Each tool, and its arguments as JSON.
    hold: str | None = None
    fault: str | None = None
    seconds: float = 0


@dataclass
class Script:
    """The parsed directives of a task."""

    turns: list[Turn] = field(default_factory=list)
    default: Turn = field(default_factory=Turn)
    failure_status: int = 500
    failures: int = 0
    tokens_in: int = 100
    tokens_out: int = 10

    @classmethod
    def parse(cls, text: str) -> Self:
        script = cls()
        for line in text.split("\n"):
            if _DIRECTIVE.match(line):
                script._add_directive(*line[1:].split(" ", 1))
        return script

    def _add_directive(self, directive: str, rest: str = "") -> None:
        upcoming = self.default
        match directive, rest.split(" ", 1):
            case "tool", [tool, arguments]:
                upcoming.calls.append((tool, arguments))
            case "result", _:
                upcoming.calls.append((RESULT_TOOL, rest))
            case "say", _:
                upcoming.text = rest
            case "also", [tool, arguments] if self.turns:
                self.turns[-1].calls.append((tool, arguments))
            case "hold", _:
                upcoming.hold = rest
            case "sleep", _:
                upcoming.seconds = int(rest) / 1000
            case "cut" | "drop" | "overflow", _:
                upcoming.fault = directive
            case "fail", [status, times]:
                self.failure_status, self.failures = int(status), int(times)
            case "usage", [tokens_in, tokens_out]:
                self.tokens_in, self.tokens_out = int(tokens_in), int(tokens_out)
            case "anew", _:
                pass
            case _:
                raise ValueError(f"cannot follow `@{directive} {rest}`")
        if directive in ("tool", "result", "say"):
            self.turns.append(upcoming)
            self.default = Turn()

    def turn_for(self, request: Request) -> Turn:
        """Return the scripted reply to a request, or the default answer after the last turn."""
        if request.turn < len(self.turns):
            return self.turns[request.turn]
        prose = "\n".join(line for line in request.task.split("\n") if not _DIRECTIVE.match(line))
        answer = [f"echo:{prose}", *request.texts("tool")][-1]
        if RESULT_TOOL not in request.tools:
            return replace(self.default, text=answer)
        return replace(self.default, calls=[(RESULT_TOOL, json.dumps({"result": answer}, ensure_ascii=False))])


class Response(NamedTuple):
    """An HTTP response. If it is not complete, the connection is dropped before the promised length is sent."""

    status: int
    body: str
    is_complete: bool = True
    headers: dict[str, str] | None = None


_call_numbers = itertools.count(1)


def _error_response(status: int, message: str) -> Response:
    return Response(status, json.dumps({"error": {"message": message}}))


def _stream(model: str, script: Script, turn: Turn, fault: str | None) -> Response:
    """Encode a reply as server-sent events, cut short if there is a fault."""

    def maybe_truncated(text: str) -> str:
        return text[: len(text) // 2] if fault else text

    def event(choice: Object, **rest: object) -> str:
        chunk = {"id": "scripted", "object": "chat.completion.chunk", "model": model, **rest}
        return f"data: {json.dumps({**chunk, 'choices': [{'index': 0, **choice}]})}\n\n"

    calls = [
        {
            "index": index,
            "id": f"call_{next(_call_numbers)}",
            "type": "function",
            "function": {"name": tool, "arguments": maybe_truncated(arguments)},
        }
        for index, (tool, arguments) in enumerate(turn.calls)
    ]
    content = event({"delta": {"role": "assistant", "content": maybe_truncated(turn.text), "tool_calls": calls}})
    if fault == "drop":
        return Response(200, content, is_complete=False)
    reason = "length" if fault == "cut" else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": script.tokens_in, "completion_tokens": script.tokens_out}
    if fault == "cut":
        usage["completion_tokens"] = OUTPUT_LIMIT
    return Response(200, content + event({"delta": {}, "finish_reason": reason}, usage=usage) + "data: [DONE]\n\n")


@dataclass
class _History:
    """The state that `reset` replaces. A request in flight keeps the one that it began with."""

    requests: list[Request] = field(default_factory=list)
    in_flight: int = 0
    peak: int = 0
    request_counts: Counter[str] = field(default_factory=Counter)
    dropped: set[tuple[str, int]] = field(default_factory=set)
    released: set[str] = field(default_factory=set)


class ScriptedModel:
    """The server, which runs inside a `with` block. `direct` maps a task in plain prose to its directives."""

    def __init__(self, direct: Callable[[str], str] = lambda task: task) -> None:
        self.direct = direct
        self.refuse: Callable[[Request, int], Response | None] = lambda request, in_flight: None
        """A hook that may reject a request, as a provider's limits do, by returning a response."""
        self._history = _History()
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        self._listen(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        with self._changed:  # Release held requests, but keep the list for inspection.
            self._history = _History(self._history.requests, peak=self._history.peak)
            self._changed.notify_all()

    @contextmanager
    def offline(self) -> Iterator[None]:
        """Refuse new connections during the block."""
        self._server.shutdown()
        self._server.server_close()
        try:
            yield
        finally:
            self._listen(self._server.server_port)

    def _listen(self, port: int) -> None:
        self._server = _Server(self._respond, port)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def requests(self) -> list[Request]:
        """All requests in order of arrival, including held and rejected ones."""
        return list(self._history.requests)

    @property
    def peak(self) -> int:
        """The most requests that were in flight at once."""
        return self._history.peak

    def configure(self, agent_folder: Path) -> None:
        """Write Pi settings that define `scripted/echo`, the default model, and `scripted/other`."""
        properties = {
            "reasoning": True,
            "contextWindow": CONTEXT_WINDOW,
            "maxTokens": OUTPUT_LIMIT,
            "cost": {"input": 1, "output": 2, "cacheRead": 0, "cacheWrite": 0},
        }
        provider = {
            "baseUrl": self.url,
            "api": "openai-completions",
            "apiKey": "unused",
            "models": [{"id": name, **properties} for name in ("echo", "other")],
        }
        settings = {
            "defaultProvider": "scripted",
            "defaultModel": "echo",
            "defaultThinkingLevel": "off",
            "retry": {"enabled": False},
        }
        agent_folder.mkdir(parents=True, exist_ok=True)
        (agent_folder / "models.json").write_text(json.dumps({"providers": {"scripted": provider}}, indent=2))
        (agent_folder / "settings.json").write_text(json.dumps(settings, indent=2))

    def release(self, name: str) -> None:
        """Let every `@hold NAME` through, from now until `reset`."""
        with self._changed:
            self._history.released.add(name)
            self._changed.notify_all()

    def reset(self) -> None:
        """Forget all requests and releases, and release the requests that are held."""
        with self._changed:
            self._history = _History()
            self._changed.notify_all()

    def _respond(self, request: Request) -> Response:
        try:
            script = Script.parse(self.direct(request.task))
        except ValueError as error:
            return _error_response(400, f"The scripted model was misdirected: {error}")
        turn = script.turn_for(request)
        with self._changed:
            history = self._history
            history.requests.append(request)
            if response := self.refuse(request, history.in_flight):
                return response
            history.request_counts[request.task] += 1
            history.peak = max(history.peak, history.in_flight + 1)
            if history.request_counts[request.task] <= script.failures:
                return _error_response(script.failure_status, f"scripted failure {script.failure_status}")
            history.in_flight += 1
            self._changed.wait_for(
                lambda: not turn.hold or turn.hold in history.released or history is not self._history
            )
            self._changed.wait_for(lambda: history is not self._history, turn.seconds)
            history.in_flight -= 1
            fault = None if (request.task, request.turn) in history.dropped else turn.fault
            if fault == "drop":
                history.dropped.add((request.task, request.turn))
        if fault == "overflow":
            return _error_response(400, f"This model's maximum context length is {CONTEXT_WINDOW} tokens.")
        return _stream(request.model, script, turn, fault)


class _Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, respond: Callable[[Request], Response], port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A stopped agent closes its connection.
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.respond(Request(json.loads(data), headers))
        body = response.body.encode()
        self.send_response(response.status)
        self.send_header("Content-Type", "text/event-stream" if response.status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body) if response.is_complete else 2 * len(body)))
        for name, value in (response.headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if not response.is_complete:
            self.close_connection = True

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since `ScriptedModel.requests` records each request."""

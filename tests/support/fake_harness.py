"""A harness for the engine's tests, in place of Pi. It is the only test helper that knows the harness interface.

Its agents talk to a `FakeModel`, keep a session file that they can continue, and have the tools `bash`, `read` and
`write` and those for children. It reads Pi's `models.json`. It has no extensions, roles, skills or terminal.
"""

import asyncio
import hashlib
import itertools
import json
import os
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec

from piewf_protocol import agents
from piewf_protocol.budget import Accounting
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.governor import Account
from piewf_protocol.host import Discovered, Registered, RegistrySnapshot
from piewfctl.demo.model import Request
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.harness import Harness
from piewfd.harnesses.pi.session_file import copy_through
from piewfd.system.capture import Output, capture
from piewfd.system.concurrency import unwrap_errors
from tests.support.fake_model import ProviderError
from tests.support.fake_transcript import Transcript, calls_of, text_of

CONTINUE = "Your work was interrupted. Continue the task from here, without repeating finished steps."
CUT_OFF = "This call was cut off by an interruption, so its effects are unknown."
_REMINDERS = 2
_INVALID_RESULTS = 5


class FakeHarness(Harness):
    """Runs each session as a task. A test can take capabilities away."""

    name = "fake"
    capabilities = frozenset({"outputSchema", "children", "handles", "budgets"})

    def __init__(self, model):
        self._model = model

    def catalog(self, cwd, env, trusted, extensions=()):
        return _Catalog(cwd, env, trusted)

    @asynccontextmanager
    async def open(self, request, context):
        session = _Session(request, self._model, context.resolver.catalog)
        with unwrap_errors(Exception):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(session.run)
                try:
                    yield session
                finally:
                    session.abort()

    async def end_leftovers(self):
        """There are none, because no process is started."""

    async def last_entry(self, session_file):
        return json.loads(session_file.read_text().splitlines()[-1])["id"]

    async def copy_session(self, session_file, entry, fork_of):
        return copy_through(session_file, entry, fork_of)


class _Catalog(Catalog):
    """The models that Pi's own files configure. The files are read anew for each question."""

    def __init__(self, cwd, env, trusted):
        self.cwd, self.env, self._trusted = cwd, env, trusted
        self._folder = Path(env["HOME"], ".pi", "agent")

    async def discover(self):
        return Discovered(trusted=self._trusted is not False, extensions=[])

    async def snapshot(self, extensions):
        settings = self._read("settings.json")
        models = {
            f"{name}/{model['id']}": model
            for name, provider in self._read("models.json")["providers"].items()
            for model in provider["models"]
        }
        return RegistrySnapshot(
            pi_version="1.11.0",
            models=list(models),
            default_model="{defaultProvider}/{defaultModel}:{defaultThinkingLevel}".format(**settings),
            tools=["read", "bash", "edit", "write"],
            optional_tools=["grep", "find", "ls"],
            skills=[],
            problems=[],
            registered=Registered(custom=False, functions=[]),
            prices={name: model.get("cost", {}).get("output", 0) for name, model in models.items()},
        )

    async def account(self, project, model):
        credential = hashlib.sha256(self.key(model).encode()).hexdigest()[:8]
        return Account(provider=model.split("/")[0], address=self.url(model).removesuffix("/v1"), credential=credential)

    def url(self, model):
        return self._provider(model)["baseUrl"]

    def key(self, model):
        key = self._provider(model)["apiKey"]
        stored = self._read("auth.json").get(model.split("/")[0], {}).get("key")
        return stored or (self.env[key[1:]] if key.startswith("$") else key)

    def cost(self, model, reply):
        [entry] = (each for each in self._provider(model)["models"] if each["id"] == model.split("/")[1])
        prices = entry.get("cost", {})
        return (reply.tokens_in * prices.get("input", 0) + reply.tokens_out * prices.get("output", 0)) / 1e6

    def _provider(self, model):
        return self._read("models.json")["providers"][model.split("/")[0]]

    def _read(self, name):
        return json.loads((self._folder / name).read_text()) if (self._folder / name).exists() else {}


class _ToolError(Exception):
    """A tool's failure, which the model is shown."""


class _Session:
    """One agent's turn loop. Like Pi's, it waits at a gate before each request but the first, and before tools."""

    has_setup = False

    def __init__(self, request, model, catalog):
        self._request, self._model, self._catalog = request, model, catalog
        self._transcript = Transcript(request.session_file, request.cwd)
        if request.continuation:
            self._transcript.enter_section(request.continuation.section, request.continuation.after)
        self._steering = list((Counter(request.notes) - Counter(self._transcript.notes)).elements())
        self._scope = anyio.CancelScope(shield=True)  # Only `abort` ends the work.
        self._events, self._replies, self.outcome = asyncio.Queue(), asyncio.Queue(), None
        self._child_calls = itertools.count(1)
        self._is_admitted = not request.is_out_of_turns
        self._reminders = self._invalid_results = 0

    async def receive(self):
        return await self._events.get()

    def send(self, reply):
        if isinstance(reply, agents.Steer):
            self._steering.append(reply.text)
        else:
            self._replies.put_nowait(reply)

    def abort(self):
        self._scope.cancel()

    async def run(self):
        self._events.put_nowait(agents.Opened(self._transcript.session_id, self._request.thinking, self._spent))
        failure = Failure(Code.CANCELLED, "The agent was stopped.")
        with self._scope:
            try:
                await self._work()
            except WorkflowError as error:
                failure = error.failure
        results = self._transcript.results
        self.outcome = agents.Answered(results[-1], self._spent) if results else agents.Failed(failure, self._spent)
        self._events.put_nowait(self.outcome)

    @property
    def _spent(self):
        usages = (reply["usage"] for reply in self._transcript.messages("assistant"))
        return sum((Accounting(each["input"], each["output"], cost=each["cost"]) for each in usages), Accounting())

    async def _ask(self, question):
        self._events.put_nowait(question)
        return await self._replies.get()

    async def _work(self):
        transcript = self._transcript
        if transcript.results:
            return
        self._events.put_nowait(agents.SystemPrompt(self._system_prompt))
        if self._request.child_tools:
            given_up = [each["id"] for each in self._told_by("get_subagent_result") if not each["ok"]]
            self._events.put_nowait(
                agents.KnownChildren([each["id"] for each in self._told_by(agents.SPAWN_TOOL)], given_up)
            )
        if not transcript.messages("user"):
            transcript.add_message("user", self._request.prompt)
        else:
            for call in transcript.open_calls:
                if transcript.was_started(call) and call["name"] not in agents.CHILD_TOOLS:
                    self._add_tool_result(call, CUT_OFF, failed=True)
            if not transcript.open_calls and transcript.last_note != CONTINUE:
                transcript.add_note(CONTINUE)
        while not transcript.results:
            if calls := transcript.open_calls:
                await self._run_calls(calls)
            else:
                await self._take_turn()

    @property
    def _system_prompt(self):
        request = self._request
        base = request.system_prompt or request.base_prompt or "You are a fake agent."
        return f"{base}\n{request.system_prompt_append}".strip()

    async def _take_turn(self):
        request, transcript = self._request, self._transcript
        prefixes = []
        if await (rules := anyio.Path(request.cwd, "AGENTS.md")).exists():
            prefixes.append(agents.PromptPrefix(request.model, tokens=len(await rules.read_text()) // 4))
        if prefixes or not self._is_admitted:
            await self._ask(agents.Gate("turn", prefixes=prefixes))
        self._is_admitted = False
        while self._steering:
            transcript.add_note(self._steering.pop(0))
        try:
            reply = await self._model.reply(self._model_request(), self._catalog.url(request.model))
        except ProviderError as error:
            is_transient = error.status in (None, 200, 429) or error.status >= 500
            refused = agents.Refused(str(error), self._spent, error.status, error.headers, is_transient)
            if isinstance(await self._ask(refused), agents.Retry):
                return
            raise WorkflowError(Code.AGENT_FAILED, f"{request.model}: {error}") from None
        self._events.put_nowait(agents.Responding())
        calls = [
            {"type": "toolCall", "id": uuid.uuid4().hex[:8], "name": tool, "arguments": json.loads(arguments)}
            for tool, arguments in reply.calls
        ]
        usage = {"input": reply.tokens_in, "output": reply.tokens_out, "cost": self._catalog.cost(request.model, reply)}
        transcript.add_message("assistant", reply.text, calls, usage=usage)
        self._events.put_nowait(agents.Replied(reply.text, self._spent))
        if not calls:
            if self._reminders == _REMINDERS:
                raise WorkflowError(Code.RESULT_INVALID, f"The agent never called {agents.RESULT_TOOL}.")
            self._reminders += 1
            transcript.add_note(f"You have not submitted a result. Call {agents.RESULT_TOOL}.")

    def _model_request(self):
        request = self._request
        tools = dict.fromkeys([*request.tools, *request.child_tools, agents.RESULT_TOOL])
        body = {
            "model": request.model.split("/")[1],
            "messages": [{"role": "system", "content": self._system_prompt}, *self._transcript.context],
            "tools": [{"function": {"name": name}} for name in tools],
        }
        return Request(body, {"authorization": f"Bearer {self._catalog.key(request.model)}"})

    async def _run_calls(self, calls):
        if any(call["name"] != agents.RESULT_TOOL for call in calls):
            await self._ask(agents.Gate("tools", [call["name"] for call in calls]))
            self._is_admitted = False
        for call in calls:
            if call["name"] == agents.RESULT_TOOL:
                await self._submit(call)
            else:
                await self._run_call(call)

    async def _submit(self, call):
        schema, sent = self._request.output_schema, call["arguments"]
        value = sent if schema and schema.get("type") == "object" else sent.get("result", sent)
        is_proposed = schema or isinstance(value, str)
        verdict = await self._ask(agents.Proposed(value)) if is_proposed else agents.Verdict("The result must be text.")
        if (error := verdict.error) is None:
            self._transcript.add_result(value)
            return self._add_tool_result(call, "The result was accepted.")
        self._add_tool_result(call, error, failed=True)
        self._invalid_results += not verdict.is_postponed
        if self._invalid_results == _INVALID_RESULTS:
            raise WorkflowError(Code.RESULT_INVALID, f"The agent gave no valid result. The last: {error}")
        return None

    async def _run_call(self, call):
        name, arguments = call["name"], call["arguments"]
        file = os.path.join(self._request.cwd, arguments["path"]) if name == "write" else None  # noqa: PTH118
        is_repeat = self._transcript.was_started(call)
        self._transcript.mark_started(call)
        self._events.put_nowait(agents.ToolStarted(call["id"], name, file))
        try:
            text, failed = await self._use_tool(name, arguments, is_repeat=is_repeat), False
        except (_ToolError, OSError) as error:
            text, failed = str(error), True
        self._add_tool_result(call, text, failed=failed)
        digest = hashlib.sha256(json.dumps([name, arguments, text]).encode()).hexdigest()
        self._events.put_nowait(agents.ToolEnded(call["id"], failed, digest))

    def _add_tool_result(self, call, text, *, failed=False):
        self._transcript.add_message("toolResult", text, toolCallId=call["id"], toolName=call["name"], isError=failed)

    async def _use_tool(self, name, arguments, *, is_repeat):
        request = self._request
        if name not in (*request.tools, *request.child_tools):
            raise _ToolError(f"Tool {name} not found")
        match name:
            case "bash":
                return await self._bash(arguments["command"])
            case "read":
                return await anyio.Path(request.cwd, arguments["path"]).read_text()
            case "write":
                file = anyio.Path(request.cwd, arguments["path"])
                await file.parent.mkdir(parents=True, exist_ok=True)
                await file.write_text(arguments["content"])
                return f"Successfully wrote to {arguments['path']}"
            case "agent":
                options = {key: value for key, value in arguments.items() if key != "prompt"}
                return await self._ask_about_child(agents.StartChild, arguments["prompt"], options)
            case "get_subagent_result":
                return await self._ask_about_child(agents.AwaitChild, arguments["id"])
            case "steer_subagent":
                replies = self._transcript.messages("assistant")
                equals = [call for reply in replies for call in calls_of(reply) if call["arguments"] == arguments]
                occurrence = len(equals) if is_repeat else None
                await self._ask_about_child(agents.SteerChild, arguments["id"], arguments["message"], occurrence)
                return "The child will read that before its next turn."
        raise AssertionError(f"Only the real Pi has the tool {name}.")

    async def _bash(self, command):
        output = Output()
        shell = ["bash", "-c", f"exec 2>&1\n{command}"]
        code = await capture(shell, output, cwd=self._request.cwd, env=self._request.env, limit=2**20)
        if code != 0:
            raise _ToolError(f"{output.text('stdout')}\n\nCommand exited with code {code}")
        return output.text("stdout") or "(no output)"

    async def _ask_about_child(self, kind, *fields):
        answer = await self._ask(kind(next(self._child_calls), *fields))
        if answer.failure:
            raise _ToolError(f"{answer.failure.code}: {answer.failure.message}")
        return msgspec.json.encode(answer.value).decode()

    def _told_by(self, tool):
        results = self._transcript.messages("toolResult")
        return [json.loads(text_of(each)) for each in results if each["toolName"] == tool and not each["isError"]]

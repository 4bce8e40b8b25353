"""A harness for the engine's tests, in place of Pi. It is the only test helper that knows the harness interface.

Its agents talk to a `FakeModel`, keep a session file that they can continue, and have the tools `bash`, `read` and
`write` and those for children. It reads Pi's `models.json`. It has no extensions, roles, skills or terminal.
"""

import hashlib
import itertools
import json
import math
import os
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec

from piewf_protocol import host
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.framing import frame
from piewf_protocol.usage import Accounting
from piewfctl.demo.model import Request
from piewfd.harnesses.pi.host import Host
from piewfd.system.processes import Output, capture
from tests.support.fake_model import ProviderError
from tests.support.fake_transcript import Transcript, calls_of, text_of

CONTINUE = "Your work was interrupted. Continue the task from here, without repeating finished steps."
CUT_OFF = "This call was cut off by an interruption, so its effects are unknown."
_REMINDERS = 2
_INVALID_RESULTS = 5


class FakeHosts:
    """Stands in for the pool of Pi hosts."""

    def __init__(self, tasks, model):
        self._tasks, self._model = tasks, model

    async def end_leftovers(self):
        """There are none, because no process is started."""

    @asynccontextmanager
    async def lease(self, env, cwd):
        fake = _FakeHost(self._model, _Providers(env))
        leased = Host(fake, fake)
        life = anyio.CancelScope(shield=True)  # so that agents can be aborted while the daemon shuts down

        async def serve():
            with life:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(fake.serve)
                    await leased.serve()

        self._tasks.start_soon(serve)
        try:
            yield leased
        finally:
            life.cancel()


class _Providers:
    """The models that Pi's own files configure. The files are read anew for each question."""

    def __init__(self, env):
        self._env, self._folder = env, Path(env["HOME"], ".pi", "agent")

    def survey(self):
        settings = self._read("settings.json")
        models = {
            f"{name}/{model['id']}": model
            for name, provider in self._read("models.json")["providers"].items()
            for model in provider["models"]
        }
        return host.Surveyed(
            pi_version="1.10.0",
            models=list(models),
            default_model="{defaultProvider}/{defaultModel}:{defaultThinkingLevel}".format(**settings),
            tools=["read", "bash", "edit", "write"],
            optional_tools=["grep", "find", "ls"],
            skills=[],
            problems=[],
            registered=host.Registered(custom=False, functions=[]),
            prices={name: model.get("cost", {}).get("output", 0) for name, model in models.items()},
        )

    def account(self, model):
        credential = hashlib.sha256(self.key(model).encode()).hexdigest()[:8]
        return {
            "provider": model.split("/")[0],
            "address": self.url(model).removesuffix("/v1"),
            "credential": credential,
        }

    def url(self, model):
        return self._provider(model)["baseUrl"]

    def key(self, model):
        key = self._provider(model)["apiKey"]
        stored = self._read("auth.json").get(model.split("/")[0], {}).get("key")
        return stored or (self._env[key[1:]] if key.startswith("$") else key)

    def cost(self, model, reply):
        [entry] = (each for each in self._provider(model)["models"] if each["id"] == model.split("/")[1])
        prices = entry.get("cost", {})
        return (reply.tokens_in * prices.get("input", 0) + reply.tokens_out * prices.get("output", 0)) / 1e6

    def _provider(self, model):
        return self._read("models.json")["providers"][model.split("/")[0]]

    def _read(self, name):
        return json.loads((self._folder / name).read_text()) if (self._folder / name).exists() else {}


class _FakeHost:
    """Serves the daemon's orders. It is both the channel and the process of a `Host`."""

    def __init__(self, model, providers):
        self._model, self._providers, self._sessions = model, providers, {}
        self._orders, self._unserved = anyio.create_memory_object_stream(math.inf)
        self._reports, self._unread = anyio.create_memory_object_stream(math.inf)

    async def send(self, frames):
        for line in frames.splitlines():
            self._orders.send_nowait(msgspec.json.decode(line, type=host.OrderEnvelope))

    async def receive(self):
        return await self._unread.receive()

    def kill(self):
        """There is no process to kill."""

    async def serve(self):
        with self._orders, self._unserved, self._reports, self._unread:
            async with anyio.create_task_group() as sessions:
                async for envelope in self._unserved:
                    self._handle(envelope.exchange, envelope.order, sessions)

    def _handle(self, number, order, sessions):
        def report(message):
            self._reports.send_nowait(frame(host.ReportEnvelope(number, message)))

        match order:
            case host.Discover():
                report(host.Discovered(trusted=order.trusted is not False, extensions=[]))
            case host.Survey():
                report(self._providers.survey())
            case host.Identify():
                report(host.Done(self._providers.account(order.model)))
            case host.Converse():
                self._sessions[number] = _Session(order, report, self._model, self._providers)
                sessions.start_soon(self._sessions[number].run)
            case _ if number in self._sessions:
                self._sessions[number].hear(order)
            case _:
                assert isinstance(order, host.Abort), f"Only the real Pi handles {order}."


class _ToolError(Exception):
    """A tool's failure, which the model is shown."""


class _Session:
    """One agent's turn loop. Like Pi's, it asks for leave before each request but the first, and before tools."""

    def __init__(self, order, report, model, providers):
        self._order, self._report, self._model, self._providers = order, report, model, providers
        self._transcript = Transcript(order.session_file, order.cwd)
        if order.continuation:
            self._transcript.enter_section(order.continuation.section, order.continuation.after)
        self._steering = list((Counter(order.notes) - Counter(self._transcript.notes)).elements())
        self._scope = anyio.CancelScope()
        self._answers, self._unread = anyio.create_memory_object_stream(math.inf)
        self._child_calls = itertools.count(1)
        self._is_admitted = True
        self._reminders = self._invalid_results = 0

    def hear(self, order):
        match order:
            case host.Abort():
                self._scope.cancel()
            case host.Steer():
                self._steering.append(order.text)
            case _ if not self._scope.cancel_called:
                self._answers.send_nowait(order)

    async def run(self):
        self._report(host.Opened(self._transcript.session_id, self._order.thinking, self._spent))
        failure = Failure(Code.CANCELLED, "The agent was stopped.")
        with self._scope, self._answers, self._unread:
            try:
                await self._work()
            except WorkflowError as error:
                failure = error.failure
        self._scope.cancel()
        results = self._transcript.results
        self._report(host.Answered(results[-1], self._spent) if results else host.Failed(failure, self._spent))

    @property
    def _spent(self):
        usages = (reply["usage"] for reply in self._transcript.messages("assistant"))
        return sum((Accounting(each["input"], each["output"], cost=each["cost"]) for each in usages), Accounting())

    async def _ask(self, question):
        self._report(question)
        return await self._unread.receive()

    async def _work(self):
        transcript = self._transcript
        if transcript.results:
            return
        self._report(host.SystemPrompt(self._system_prompt))
        if self._order.child_tools:
            given_up = [each["id"] for each in self._told_by("get_subagent_result") if not each["ok"]]
            self._report(host.Rejoined([each["id"] for each in self._told_by(host.SPAWN_TOOL)], given_up))
        if not transcript.messages("user"):
            transcript.add_message("user", self._order.prompt)
        else:
            for call in transcript.open_calls:
                if transcript.was_started(call) and call["name"] not in host.CHILD_TOOLS:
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
        order = self._order
        base = order.system_prompt or order.base_prompt or "You are a fake agent."
        return f"{base}\n{order.system_prompt_append}".strip()

    async def _take_turn(self):
        order, transcript = self._order, self._transcript
        if not self._is_admitted:
            await self._ask(host.Gate("turn"))
        self._is_admitted = False
        while self._steering:
            transcript.add_note(self._steering.pop(0))
        try:
            reply = await self._model.reply(self._request(), self._providers.url(order.model))
        except ProviderError as error:
            is_transient = error.status in (None, 200, 429) or error.status >= 500
            refused = host.Refused(str(error), self._spent, error.status, error.headers, is_transient)
            if isinstance(await self._ask(refused), host.Again):
                return
            raise WorkflowError(Code.AGENT_FAILED, f"{order.model}: {error}") from None
        calls = [
            {"type": "toolCall", "id": uuid.uuid4().hex[:8], "name": call.tool, "arguments": json.loads(call.arguments)}
            for call in reply.calls
        ]
        usage = {"input": reply.tokens_in, "output": reply.tokens_out, "cost": self._providers.cost(order.model, reply)}
        transcript.add_message("assistant", reply.text, calls, usage=usage)
        self._report(host.Replied(reply.text, self._spent))
        if not calls:
            if self._reminders == _REMINDERS:
                raise WorkflowError(Code.RESULT_INVALID, f"The agent never called {host.RESULT_TOOL}.")
            self._reminders += 1
            transcript.add_note(f"You have not submitted a result. Call {host.RESULT_TOOL}.")

    def _request(self):
        order = self._order
        tools = dict.fromkeys([*order.tools, *order.child_tools, host.RESULT_TOOL])
        body = {
            "model": order.model.split("/")[1],
            "messages": [{"role": "system", "content": self._system_prompt}, *self._transcript.context],
            "tools": [{"function": {"name": name}} for name in tools],
        }
        return Request(body, {"authorization": f"Bearer {self._providers.key(order.model)}"})

    async def _run_calls(self, calls):
        if any(call["name"] != host.RESULT_TOOL for call in calls):
            await self._ask(host.Gate("tools"))
            self._is_admitted = False
        for call in calls:
            if call["name"] == host.RESULT_TOOL:
                await self._submit(call)
            else:
                await self._run_call(call)

    async def _submit(self, call):
        schema, sent = self._order.output_schema, call["arguments"]
        value = sent if schema and schema.get("type") == "object" else sent.get("result", sent)
        if schema:
            objection = (await self._ask(host.Proposed(value))).objection
        else:
            objection = None if isinstance(value, str) else "The result must be text."
        if objection is None:
            self._transcript.add_result(value)
            return self._add_tool_result(call, "The result was accepted.")
        self._add_tool_result(call, objection, failed=True)
        self._invalid_results += 1
        if self._invalid_results == _INVALID_RESULTS:
            raise WorkflowError(Code.RESULT_INVALID, f"The agent gave no valid result. The last: {objection}")
        return None

    async def _run_call(self, call):
        name, arguments = call["name"], call["arguments"]
        file = os.path.join(self._order.cwd, arguments["path"]) if name == "write" else None  # noqa: PTH118
        is_repeat = self._transcript.was_started(call)
        self._transcript.mark_started(call)
        self._report(host.ToolStarted(call["id"], name, file))
        try:
            text, failed = await self._use_tool(name, arguments, is_repeat=is_repeat), False
        except (_ToolError, OSError) as error:
            text, failed = str(error), True
        self._add_tool_result(call, text, failed=failed)
        self._report(host.ToolEnded(call["id"], failed))

    def _add_tool_result(self, call, text, *, failed=False):
        self._transcript.add_message("toolResult", text, toolCallId=call["id"], toolName=call["name"], isError=failed)

    async def _use_tool(self, name, arguments, *, is_repeat):
        order = self._order
        assert not order.confined and not order.has_tool_hooks, "Only the real Pi confines tools and runs their hooks."
        if name not in (*order.tools, *order.child_tools):
            raise _ToolError(f"Tool {name} not found")
        match name:
            case "bash":
                return await self._bash(arguments["command"])
            case "read":
                return await anyio.Path(order.cwd, arguments["path"]).read_text()
            case "write":
                file = anyio.Path(order.cwd, arguments["path"])
                await file.parent.mkdir(parents=True, exist_ok=True)
                await file.write_text(arguments["content"])
                return f"Successfully wrote to {arguments['path']}"
            case "agent":
                options = {key: value for key, value in arguments.items() if key != "prompt"}
                return await self._ask_about_child(host.StartChild, arguments["prompt"], options)
            case "get_subagent_result":
                return await self._ask_about_child(host.AwaitChild, arguments["id"])
            case "steer_subagent":
                replies = self._transcript.messages("assistant")
                equals = [call for reply in replies for call in calls_of(reply) if call["arguments"] == arguments]
                occurrence = len(equals) if is_repeat else None
                await self._ask_about_child(host.SteerChild, arguments["id"], arguments["message"], occurrence)
                return "The child will read that before its next turn."
        raise AssertionError(f"Only the real Pi has the tool {name}.")

    async def _bash(self, command):
        output = Output()
        shell = ["bash", "-c", f"exec 2>&1\n{command}"]
        code = await capture(shell, output, cwd=self._order.cwd, env=self._order.env, limit=2**20)
        if code != 0:
            raise _ToolError(f"{output.text('stdout')}\n\nCommand exited with code {code}")
        return output.text("stdout") or "(no output)"

    async def _ask_about_child(self, kind, *fields):
        answer = await self._ask(kind(next(self._child_calls), *fields))
        if answer.failure:
            raise _ToolError(f"{answer.failure.code}: {answer.failure.message}")
        return json.dumps(answer.value, separators=(",", ":"))

    def _told_by(self, tool):
        results = self._transcript.messages("toolResult")
        return [json.loads(text_of(each)) for each in results if each["toolName"] == tool and not each["isError"]]

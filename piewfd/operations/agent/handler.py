"""The handler of `agent(prompt, options)`."""

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import AgentPrepared
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.operations.agent.attempts import AgentRequest, run_agent
from piewfd.operations.agent.children import refuse_children
from piewfd.operations.agent.timeout import PausableTimeout
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler
from piewfd.operations.local import LocalContext
from piewfd.operations.remote.wire import not_remote
from piewfd.operations.samples import sample
from piewfd.settings.options import seconds

_NO_RESOURCES = AgentResources([], [], [], [])


class AgentHandler(Handler[AgentRequest, OperationContext]):
    """Runs an agent until it has a result, and returns that: text, or a value that fits its `outputSchema`."""

    pool = "agents"
    may_run_remotely = True

    def __init__(self, subject: str, options: dict[str, Json], context: OperationContext) -> None:
        super().__init__(subject, options, context)
        self._timeout = PausableTimeout(seconds(self.request.options.timeout_ms))

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> AgentRequest:
        return AgentRequest(subject, agent_options(options), options)

    def check_remote(self) -> None:
        refuse_children(self.request.options.tools)
        if self.context.parent_agent:
            raise not_remote("A child agent", "Start it from the script")

    async def start(self) -> None:
        await self.context.children.resume()

    async def run(self) -> Json:
        try:
            value = await run_agent(self.request, self.context, self._timeout)
        except WorkflowError as error:
            if error.code != Code.STORAGE_FAILED:  # The agent continues once the disk has space.
                await self.context.children.cancel()
            raise
        await self.context.children.cancel()
        return value

    async def simulate(self) -> Json:
        context = self.context
        if isinstance(context, LocalContext) and context.has_harness:
            model, thinking = await context.resolver.likely_model(self.request.written)
        else:
            model, thinking = context.resolver.model_as_named(self.request.options.model)
        resources = context.pack(_NO_RESOURCES)
        context.emit(AgentPrepared(path=context.path, model=model, thinking=thinking, resources=resources))
        await context.flush()  # A real agent does too, so a dry run puts the same load on the engine.
        if (schema := self.request.options.schema) is not None:
            return await anyio.to_thread.run_sync(sample, schema)
        return self.simulated_text()

    def simulated_text(self) -> str:
        return f"[Simulated] Response {self.context.operation.number}"

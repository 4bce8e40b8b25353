"""The handler of the calls whose work is another program: registered functions and `workflow()`."""

from typing import NamedTuple

import anyio

from piewf_protocol.base import Json
from piewf_protocol.host import BUNDLED
from piewfd.engine.live.nested.context import ParentContext
from piewfd.engine.live.nested.function import run_function
from piewfd.engine.live.nested.saved import run_saved
from piewfd.operations.handler import Handler
from piewfd.operations.samples import sample


class FunctionRequest(NamedTuple):
    name: str
    input: Json


class WorkflowRequest(NamedTuple):
    target: str
    is_named: bool
    """Whether `target` is the name of a saved script, rather than a path."""
    args: Json


class FunctionHandler(Handler[FunctionRequest | WorkflowRequest, ParentContext]):
    """Runs a function's body or a saved script, whose calls become the operation's children."""

    pool = None

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> FunctionRequest | WorkflowRequest:
        if "saved" in options:
            return WorkflowRequest(subject, options["saved"] == "name", options.get("input"))
        return FunctionRequest(subject, options["input"])

    async def run(self) -> Json:
        async with self.context.slot("commands"):  # it waits its turn, but its children need the slots
            pass
        if isinstance(self.request, WorkflowRequest):
            return await run_saved(self.context, *self.request)
        return await run_function(self.context, *self.request)

    async def simulate(self) -> Json:
        """Run a saved script or a bundled function, which only ask for operations. Another's body could do anything."""
        if isinstance(self.request, WorkflowRequest):
            return await self.run()
        definition = await self.context.resolver.function(self.request.name)
        if definition.file.startswith(BUNDLED):
            return await self.run()
        self.context.warn(f"The function {definition.name} is not run, so any agents of its own are not counted.")
        return await anyio.to_thread.run_sync(sample, definition.output)

"""The context of an operation that can ask for others."""

from functools import cached_property

from piewf_protocol.events import SavedScript
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.live.context import LiveContext, LiveResources
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.nested.children import Children
from piewfd.engine.live.nested.function_hosts import FunctionHosts
from piewfd.engine.live.runner import ProgramRunner
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext


class ParentContext(LiveContext):
    """Adds what an agent needs to have children, and what a function needs to run its body as a program."""

    def __init__(
        self,
        operation: Operation,
        run: RunContext,
        resources: LiveResources,
        dispatcher: Dispatcher,
        function_hosts: FunctionHosts,
        spec: ProgramSpec,
    ) -> None:
        super().__init__(operation, run, resources)
        self._dispatcher, self.function_hosts, self.spec = dispatcher, function_hosts, spec
        self.launch_functions = run.state.created.functions
        """The registered functions that the run's program named at its launch."""

    @cached_property
    def children(self) -> Children:
        return Children(self.operation, self._run, self._dispatcher, self._resources.admission)

    def program_runner(self) -> ProgramRunner:
        """Return a runner for a program whose calls become this operation's children."""
        return ProgramRunner(self._dispatcher, self.operation)

    async def earlier_script(self) -> SavedScript | None:
        """Return the script that this call of `workflow()` ran in an earlier run, if it is to go on with that one."""
        return await self._dispatcher.earlier_script(self.operation)

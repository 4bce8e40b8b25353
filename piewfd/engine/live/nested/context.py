"""The context of an operation that can ask for others."""

from functools import cached_property

from piewfd.engine.live.context import LiveContext, LiveResources
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.nested.children import Children
from piewfd.engine.live.nested.function_hosts import FunctionHosts
from piewfd.engine.services import Services
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext


class ParentContext(LiveContext):
    """Adds what agents need to have children, and functions to run their bodies."""

    def __init__(
        self,
        operation: Operation,
        run: RunContext,
        resources: LiveResources,
        dispatcher: Dispatcher,
        function_hosts: FunctionHosts,
        services: Services,
    ) -> None:
        super().__init__(operation, run, resources)
        self.dispatcher, self.function_hosts, self.services = dispatcher, function_hosts, services
        self.launch_functions = run.state.created.functions
        """The registered functions that the program named at its launch."""

    @cached_property
    def children(self) -> Children:
        return Children(self.operation, self._run, self.dispatcher, self._resources.admission)

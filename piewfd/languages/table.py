"""The languages that workflows are written in."""

from piewfd.engine.live.nested.handler import FunctionHandler
from piewfd.languages.graph.operations.handlers import GRAPH_HANDLERS
from piewfd.operations.handler import Handlers
from piewfd.operations.table import HANDLERS

LANGUAGE_HANDLERS: dict[str, Handlers] = {
    "javascript": {**HANDLERS, "function": FunctionHandler},
    "dot": {**HANDLERS, **GRAPH_HANDLERS},
}

"""The RPC methods. Each is one struct: its fields are the parameters, and its type argument is the result."""

from piewf_protocol.base import Json
from piewf_protocol.methods.base import *
from piewf_protocol.methods.control import *
from piewf_protocol.methods.machine import *
from piewf_protocol.methods.read import *
from piewf_protocol.methods.start import *

_KINDS: list[type[Method[Json]]] = [*Start.__subclasses__(), *Method.__subclasses__()]
METHODS = {kind.method: kind for kind in _KINDS if kind is not Start}


def result_type(kind: type[Method[Result]]) -> type[Result]:
    """Return the type of a method's result."""
    declared: type[Result] = kind.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]
    return declared

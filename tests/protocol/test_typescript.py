import pytest

from piewf_protocol import typescript
from tests.support.world import REPOSITORY


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("client/pi/src/protocol.ts", typescript.for_shim),
        ("piewfd/harnesses/pi/extension/messages.ts", typescript.for_host),
    ],
)
def test_the_saved_types_are_those_of_the_protocol(path, make):
    assert (REPOSITORY / path).read_text() == make() + "\n", "The protocol has changed: run `make types`."

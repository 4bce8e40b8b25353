from piewf_protocol import typescript
from tests.support.world import REPOSITORY


def test_the_pi_packages_types_are_those_of_the_protocol():
    saved = (REPOSITORY / "client" / "pi" / "src" / "protocol.ts").read_text()

    assert saved == typescript.module() + "\n", "The protocol has changed: run `make types`."

from piewf_protocol import events
from piewf_protocol.settings import Settings


def created(**changes):
    fields = {
        "seq": 1,
        "format": events.FORMAT,
        "version": "0",
        "run_id": "run",
        "name": "test",
        "language": "javascript",
        "source": events.Payload(""),
        "args": events.Payload(),
        "has_agents": True,
        "cwd": "/",
        "config": events.RunConfig(Settings()),
    }
    return events.RunCreated(**fields | changes)

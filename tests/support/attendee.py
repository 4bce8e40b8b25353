"""Attends a session as a Pi would, for what is easier to see on the wire than through a Pi."""

import json

from piewf_protocol.framing import frame
from piewf_protocol.methods import Attend, Context
from piewf_protocol.settings import SessionTools


def session_context(world, session="one", *, active=("read", "bash"), known=("read", "bash", "grep"), callable=()):
    tools = SessionTools(list(active), list(known), list(callable))
    return Context(cwd=str(world.project), env=world.env, session_id=session, tools=tools)


class Attendee:
    def __init__(self, world, session="one"):
        self._socket = world.connect()
        self._lines = self._socket.makefile("rb")
        self.heard = []
        self.send(Attend(session_id=session, cwd=str(world.project)))
        self.welcome = self.next("welcome")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def send(self, request):
        """Asks for no answer."""
        self._socket.sendall(frame({"jsonrpc": "2.0", "method": request.method, "params": request}))

    def next(self, kind, wanted=lambda _: True):
        while True:
            self.heard.append(notice := json.loads(self._lines.readline()))
            if notice["method"] == f"session.{kind}" and wanted(notice["params"]):
                return notice["params"]

    def all(self, kind):
        return [notice["params"] for notice in self.heard if notice["method"] == f"session.{kind}"]

"""The Responses API of a ChatGPT subscription, over the WebSocket that Pi tries first."""

import base64
import hashlib
import json
import struct

from piewfctl.demo.model import Response
from tests.support.apis.openai import Responses
from tests.support.apis.server import Handler

_CLAIMS = {"https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
_HANDSHAKE_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
_FINAL, _TEXT, _CLOSE = 0x80, 0x1, 0x8
_NOT_STORED = {"code": "previous_response_not_found", "message": "Previous response not found."}


class _WebSocketHandler(Handler):
    def do_GET(self):  # noqa: N802
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _HANDSHAKE_SUFFIX).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.close_connection = True
        while message := self._receive():
            for event in self._events(json.loads(message)):
                self._send_frame(_TEXT, json.dumps(event).encode())
        self._send_frame(_CLOSE, b"")

    def _events(self, sent):
        if "previous_response_id" in sent:  # Pi then sends the whole conversation.
            return [{"type": "error", "status": 400, "error": _NOT_STORED}]
        reply = self.server.respond(sent, self.path, {name.lower(): value for name, value in self.headers.items()})
        if isinstance(reply, Response):
            return [{"type": "error", "status_code": reply.status, "headers": reply.headers, **json.loads(reply.body)}]
        return reply

    def _receive(self):
        """Return the next message, or None if the client closes. Pi sends each as one frame."""
        head = self.rfile.read(2)
        if len(head) < 2 or head[0] == _FINAL | _CLOSE:
            return None
        length = head[1] & 0x7F
        if length >= 126:
            length = int.from_bytes(self.rfile.read(2 if length == 126 else 8))
        mask = self.rfile.read(4)
        return bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length)))

    def _send_frame(self, opcode, data):
        size = len(data)
        length = bytes([size]) if size < 126 else struct.pack(*((">BH", 126) if size < 2**16 else (">BQ", 127)), size)
        self.wfile.write(bytes([_FINAL | opcode]) + length + data)


class Codex(Responses):
    name, path, handler = "openai-codex-responses", "", _WebSocketHandler
    key = f"made.{base64.b64encode(json.dumps(_CLAIMS).encode()).decode()}.up"

    def stream(self, turn, usage):
        return self.events(turn, usage)

"""JSON-RPC 2.0's envelopes and error numbers."""

from typing import Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from piewf_protocol.errors import Code, Failure

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
SERVER_ERROR = -32000

Id = int | float | str | None


class Request(msgspec.Struct, frozen=True):
    """A JSON-RPC request. Without an `id` it is a notification, and gets no response."""

    jsonrpc: Literal["2.0"]
    method: str
    params: Raw = Raw(b"{}")
    id: Id | UnsetType = UNSET


class Error(msgspec.Struct, frozen=True):
    code: int
    message: str
    data: Failure

    @classmethod
    def of(cls, failure: Failure, number: int | None = None) -> "Error":
        usual = INTERNAL_ERROR if failure.code == Code.INTERNAL_ERROR else SERVER_ERROR
        return cls(number or usual, failure.message, failure)


class Response(msgspec.Struct, frozen=True):
    jsonrpc: Literal["2.0"]
    id: Id
    result: object = UNSET
    error: Error | UnsetType = UNSET


class Incoming(msgspec.Struct, frozen=True):
    """Any line that a client may read: a response, or a notification."""

    id: Id = None
    result: Raw = Raw(b"null")
    error: Error | None = None
    method: str | None = None
    params: Raw = Raw(b"{}")

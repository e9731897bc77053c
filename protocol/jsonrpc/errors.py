"""JSON-RPC errors, and the codes that ACP gives a meaning."""

import errno
from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002
UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    """An error response, sent or received."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_json(self) -> dict[str, Any]:
        error = {"code": self.code, "message": self.message}
        return error if self.data is None else {**error, "data": self.data}

    @staticmethod
    def from_json(error: object) -> "RpcError":
        match error:
            case {"code": int(code), "message": str(message), **rest}:
                return RpcError(code, message, rest.get("data"))
        return RpcError(INTERNAL_ERROR, f"The error in the response is malformed: {error!r:.200}")


class Failure(RpcError):
    """Something of ours or of an engine's went wrong. The message says what, why and what to do.

    `kind` reaches the client as `data.errorType`, beside the other `facts` that are not None.
    """

    def __init__(self, kind: str, message: str, *, code: int = INTERNAL_ERROR, **facts: Any) -> None:
        super().__init__(code, message, {"errorType": kind, **{k: v for k, v in facts.items() if v is not None}})
        self.kind = kind

    def but(self, advice: str = "", **facts: Any) -> "Failure":
        """A copy with more to say."""
        known = {name: value for name, value in self.data.items() if name != "errorType"}
        return Failure(self.kind, f"{self.message}\n\n{advice}".strip(), code=self.code, **{**known, **facts})


def invalid_params(message: str) -> Failure:
    return Failure("invalidParams", message, code=INVALID_PARAMS)


def unknown_thread(thread_id: str, hint: str = "") -> Failure:
    message = f"There is no thread with the id {thread_id!r:.200}. {hint}".strip()
    return Failure("notFound", message, code=NOT_FOUND, sessionId=thread_id)


def as_failure(error: BaseException) -> Failure:
    """What to tell a client about any exception."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, RpcError):
        return Failure("rpcFailed", error.message, remoteCode=error.code)
    if isinstance(error, OSError):
        return Failure("system", f"The system refused: {error}")
    return Failure("internal", f"acptree hit a bug of its own: {error!r}. Its standard error has the details.")


def is_shortage(error: Exception) -> bool:
    """Whether the system has run out of something, which must not pass for a missing file or program."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)

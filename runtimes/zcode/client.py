"""The line to one engine process: our requests, with their time limits and errors, and the engine's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from acptree.protocol.jsonrpc.errors import INVALID_PARAMS, METHOD_NOT_FOUND, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Quirks, Request
from acptree.protocol.structure import lenient
from acptree.protocol.trace.recorder import traced
from acptree.protocol.trace.redact import conceal
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface.failures import within
from acptree.runtimes.zcode.account.account import Account
from acptree.runtimes.zcode.questions import Questions
from acptree.runtimes.zcode.records import Asked, TokenRequest, TurnError
from acptree.supervision.process.actor import ChildProcess

# The engine refuses a `jsonrpc` member, and corrupts a character that is split between two reads.
QUIRKS = Quirks(versioned=False, ascii_only=True, answers_garbage=False, withdraws=False)

REQUEST_SECONDS = 30
# A first start migrates and unpacks, and a resume reads the whole history.
OPENING_SECONDS = 90

NOT_LOADED = -32004
BUSY = -32010
NO_MODEL = -32031

# Never ZCODE_CREDENTIAL_DECRYPT_FAILED, on which the engine deletes the user's stored logins.
_NO_CIPHER = {"code": "CREDENTIAL_SECURE_STORAGE_UNAVAILABLE", "message": "acptree does not store credentials."}


class Refused(Failure):
    """The engine answered a request with an error, whose code is `remote`."""

    def __init__(self, method: str, error: RpcError, version: str) -> None:
        engine = f"ZCode {version}" if version else "ZCode"
        message = f"{engine} refused {method}: {error.message.removesuffix('.')}."
        if error.code in (METHOD_NOT_FOUND, INVALID_PARAMS):
            message += " acptree speaks the protocol of ZCode 3.18 to 4.0; update whichever of the two is older."
        super().__init__("zcodeRefused", message, remoteCode=error.code, cause=lenient(TurnError, error.data).code)
        self.remote = error.code


class ZCodeClient:
    """The client of one engine process. `cwd` is the workspace as the engine spells it."""

    def __init__(
        self,
        child: ChildProcess,
        account: Account,
        questions: Questions,
        notified: Callable[[str, Any], None],
        *,
        memory: bool,
    ) -> None:
        self.server_keys: list[str] = []
        pipes = _Concealed(child, lambda: account.secrets() + self.server_keys)
        self.peer = Peer(traced(pipes, "ZCode"), self, QUIRKS)
        self.cwd = child.spawned.launch.cwd
        self.on_notification = notified
        self._version = child.spawned.launch.env["ZCODE_APP_VERSION"]
        self._account = account
        self._questions = questions
        self._memory = memory

    @property
    def workspace(self) -> Json:
        return {"workspacePath": self.cwd, "workspaceKey": self.cwd}

    async def call(self, method: str, params: Json, seconds: float = REQUEST_SECONDS) -> Any:
        """Send a request.

        Raises Refused, a Failure for silence, or Disconnected. The engine refuses null, so None is left out.
        """

        async def request() -> Any:
            try:
                return await self.peer.request(method, {k: v for k, v in params.items() if v is not None})
            except RpcError as error:
                raise Refused(method, error, self._version) from None

        return await within(seconds, f"ZCode's answer to {method}", request)

    def on_request(self, request: Request) -> None:
        asked = request.params
        match request.method:
            case "interaction/requestPermission":
                self._questions.permission(request)
            case "interaction/requestUserInput":
                self._questions.user_input(request)
            case "interaction/requestProviderRuntimeHeaders":
                request.answer_with(partial(self._account.authorize, lenient(TokenRequest, asked), self.cwd))
            case "interaction/requestOfficialMcpAuthHeaders":
                request.answer_with(partial(self._account.official_mcp, lenient(TokenRequest, asked), self.cwd))
            case "interaction/requestCredentialCipher":
                request_id = lenient(Asked, asked).request_id
                request.respond({"requestId": request_id, "result": {"ok": False, "error": _NO_CIPHER}})
            case "session/requestRuntimePreferences":
                # Left to its defaults, the engine answers for a user who is slow.
                preferences = {"nativeSearchEnhancementsEnabled": False, "askUserQuestionAutoResolutionEnabled": False}
                request.respond({**preferences, "memoryEnabled": self._memory})
            case "session/readReplyLanguage":
                request.respond({"language": None})
            case method:
                raise RpcError(METHOD_NOT_FOUND, f"acptree does not offer {method}.")


class _Concealed(Lines):
    """The engine's pipes, with credentials taken out before anything can show or log them."""

    def __init__(self, child: ChildProcess, secrets: Callable[[], list[str]]) -> None:
        super().__init__(child.stdout, child.stdin)
        self._secrets = secrets

    async def receive(self) -> list[bytes]:
        frames = await super().receive()
        secrets = self._secrets()
        if not secrets:
            return frames
        # One search of the whole batch keeps this off the cost of each token.
        batch = b"".join(frames)
        if conceal(batch, secrets) != batch:
            return [type(frame)(conceal(frame, secrets)) for frame in frames]
        return frames

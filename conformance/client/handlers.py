"""The editor's side of the agent's requests: approvals, forms, files and terminals."""

from pathlib import Path
from typing import Any, Literal

from acptree.conformance.client.recording import dig, objects
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request

# `stray` selects an option that was not offered, and `odd` is an outcome that the spec does not have.
Decision = Literal["allow", "reject", "dismiss", "stray", "odd", "error", "hold"]

EXITED = {"exitCode": 0}
TERMINAL_RESULTS: dict[str, Json] = {
    "terminal/output": {"output": "", "truncated": False, "exitStatus": EXITED},
    "terminal/wait_for_exit": EXITED,
    "terminal/kill": {},
    "terminal/release": {},
}


class Handlers:
    """The editor's answers to the agent's requests, which for each session are as `decisions` and `forms` say.

    It serves files under `root` alone. Its terminals run nothing: each has exited as soon as it is made.
    """

    def __init__(self, root: Path, usual: Decision) -> None:
        self.decisions: dict[str, Decision] = {}
        self._root = root.resolve()
        self.usual = usual
        self.forms: dict[str, Json | Literal["error", "hold"]] = {}
        self.buffers: dict[Path, str] = {}  # what the editor has, where that is not what the disk has
        self._held: list[Request] = []

    def on_notification(self, method: str, params: Any) -> None:
        pass

    def on_request(self, request: Request) -> None:
        match request.method, request.params:
            case "session/request_permission", {"sessionId": str(session)}:
                self._decide(request, self.decisions.get(session, self.usual))
            case "elicitation/create", _:
                self._fill_in(request)
            case "terminal/create", _:
                request.respond({"terminalId": f"terminal-{request.id}"})
            case method, _ if method in TERMINAL_RESULTS:
                request.respond(TERMINAL_RESULTS[method])
            case "fs/read_text_file", {"path": str(path)}:
                request.respond({"content": self._read(path)})
            case "fs/write_text_file", {"path": str(path), "content": str(content)}:
                self._inside(path).write_text(content, encoding="utf-8", errors="replace")
                request.respond({})
            case _:
                raise RpcError(errors.METHOD_NOT_FOUND, f"{request.method} is not offered by this client.")

    def release(self, session: str, decision: Decision | None = None) -> None:
        """Answer the approvals that are held for a session. With no decision, answer them as cancelled."""
        for request in self._held:
            if request.params["sessionId"] == session:
                self._decide(request, decision)

    def _decide(self, request: Request, decision: Decision | None) -> None:
        if decision == "hold":
            self._held.append(request)
        elif decision == "error":
            request.fail(RpcError(errors.INTERNAL_ERROR, "The dialog could not be shown."))
        else:
            request.respond({"outcome": _outcome(request.params, decision)})

    def _fill_in(self, request: Request) -> None:
        match self.forms.get(str(dig(request.params, "sessionId")), {"action": "decline"}):
            case "error":
                self._decide(request, "error")
            case {"action": action, "content": value}:
                fields = dig(request.params, "requestedSchema", "properties") or ()
                request.respond({"action": action, "content": dict.fromkeys(fields, value)})
            case dict(answer):
                request.respond(answer)

    def _read(self, path: str) -> str:
        buffer = self.buffers.get(self._inside(path))
        if buffer is not None:
            return buffer
        try:
            return self._inside(path).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            raise RpcError(errors.NOT_FOUND, f"Resource not found: {path}") from None

    def _inside(self, path: str) -> Path:
        resolved = (self._root / path).resolve()
        if not resolved.is_relative_to(self._root):
            raise RpcError(errors.NOT_FOUND, f"Resource not found: {path}")
        return resolved


def _outcome(params: Json, decision: Decision | None) -> Json:
    if decision == "stray":
        return {"outcome": "selected", "optionId": "no-such-option"}
    # Never choose an "always" option, which the agent might remember.
    kind = "allow_once" if decision == "odd" else f"{decision}_once"
    outcome = "_maybe" if decision == "odd" else "selected"
    for option in objects(params.get("options")):
        if dig(option, "kind") == kind:
            return {"outcome": outcome, "optionId": option.get("optionId")}
    return {"outcome": "cancelled"}

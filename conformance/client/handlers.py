"""The editor's side of the agent's requests: approvals, forms and files."""

from pathlib import Path
from typing import Any, Literal

from acptree.conformance.client.recording import dig, objects
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request

Decision = Literal["allow", "reject", "error", "hold"]


class Handlers:
    """Approves as `decisions` says for each session, declines every form, and serves files under `root` alone."""

    def __init__(self, root: Path, usual: Decision) -> None:
        self.decisions: dict[str, Decision] = {}
        self._root = root.resolve()
        self._usual = usual
        self._held: list[Request] = []

    def on_notification(self, method: str, params: Any) -> None:
        pass

    def on_request(self, request: Request) -> None:
        match request.method, request.params:
            case "session/request_permission", {"sessionId": str(session)}:
                self._decide(request, self.decisions.get(session, self._usual))
            case "elicitation/create", _:
                request.respond({"action": "decline"})
            case "fs/read_text_file", {"path": str(path)}:
                request.respond({"content": self._read(path)})
            case "fs/write_text_file", {"path": str(path), "content": str(content)}:
                self._inside(path).write_text(content, encoding="utf-8", errors="replace")
                request.respond({})
            case _:
                raise RpcError(errors.METHOD_NOT_FOUND, f"{request.method} is not offered by this client.")

    def release(self, session: str, decision: Decision | None = None) -> None:
        """Answers the approvals held for a session; with no decision, as cancelled."""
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

    def _read(self, path: str) -> str:
        try:
            return self._inside(path).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            raise RpcError(errors.NOT_FOUND, f"Resource not found: {path}") from None

    def _inside(self, path: str) -> Path:
        if not (resolved := (self._root / path).resolve()).is_relative_to(self._root):
            raise RpcError(errors.NOT_FOUND, f"Resource not found: {path}")
        return resolved


def _outcome(params: Json, decision: Decision | None) -> Json:
    # Never an "always": the agent might remember it.
    for option in objects(params.get("options")):
        if dig(option, "kind") == f"{decision}_once":
            return {"outcome": "selected", "optionId": option.get("optionId")}
    return {"outcome": "cancelled"}

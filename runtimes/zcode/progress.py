"""What ZCode does beside the model's answers, as our events: retries, compactions and checks of a goal. No I/O."""

from collections.abc import Iterator
from typing import Any

from acptree.protocol import events as ev
from acptree.protocol.structure import lenient
from acptree.runtimes.zcode.records import GoalVerdict, Retry, SessionUpdate

# What the engine gives as the cause of each retry that follows a broken stream, whose true cause it has told already.
_RECOVERY_BEGUN = "Model stream recovery retry started"
_COMPACTION_STATUS = {
    "started": "in_progress",
    "completed": "completed",
    "failed": "failed",
    "interrupted": "cancelled",
    "skipped": "cancelled",
}


class Progress:
    def __init__(self) -> None:
        self.has_compacted = False  # the turn under way is a /compact, and has made its summary
        self._compactions: set[str] = set()  # the automatic ones that are under way

    def live(self, kind: str, payload: Any) -> Iterator[ev.Event]:
        match kind, payload:
            case "streamRecovery.updated", {"failureKind": _, "message": str(cause)}:
                tries = _tries(payload.get("retryNumber", 1), payload.get("maxRetries"))
                yield ev.warning(f"The model's answer broke off, and is discarded.\n{cause} Retrying, {tries}.")
            case "session.updated", {"_meta": {"zcode": {"apiRetry": {"attempt": _} as given}}}:
                retry = lenient(Retry, given)
                if retry.error != _RECOVERY_BEGUN:
                    cause = retry.error or f"status {retry.error_status}"
                    tries = _tries(retry.attempt, retry.max_retries)
                    yield ev.warning(f"The model request failed ({cause}). Retrying, {tries}.")
            case "session.updated", {"operationId": str(operation), "trigger": _}:
                yield from self._compaction(operation, lenient(SessionUpdate, payload))
            case "session.updated", {"verificationId": _, "verification": dict(given)}:
                verdict = lenient(GoalVerdict, given)
                finding = "is met" if verdict.passed else "is not met yet"
                yield ev.Notice(f"ZCode finds that the goal {finding}.\n{verdict.reason[:2000]}".strip())

    def turn_ended(self) -> Iterator[ev.Event]:
        self.has_compacted = False
        while self._compactions:
            yield ev.Compaction(self._compactions.pop(), "cancelled")

    def _compaction(self, operation: str, update: SessionUpdate) -> Iterator[ev.Event]:
        status = _COMPACTION_STATUS.get(update.status)
        if update.trigger == "manual":
            self.has_compacted = status == "completed"  # Its prompt shows it.
        elif status == "in_progress":
            self._compactions.add(operation)
            yield ev.Compaction(operation, status)
        elif status and operation in self._compactions:
            self._compactions.remove(operation)
            yield ev.Compaction(operation, status)


def _tries(attempt: object, most: object) -> str:
    return f"attempt {attempt} of {most or 'several'}"

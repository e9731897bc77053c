"""What Atomic says of a run, in entries, notices, lists and summaries. Each of those has only some of the fields."""

from typing import Any

from attrs import frozen


@frozen
class Waiting:
    stage_id: str = ""
    prompt_id: str = ""
    message: str = ""


@frozen
class StageFacts:
    id: str = ""
    name: str = "stage"
    status: str = ""
    error: Any = None
    skipped_reason: str = ""
    pending_prompt: Any = None
    input_request: Any = None
    prompt_footprint: Any = None

    @property
    def question(self) -> str:
        match self:
            case StageFacts(pending_prompt={"message": str(text)}):
                return text
            case StageFacts(input_request={"questions": list(questions)}):
                return "\n".join(
                    f"{each['question']} ({', '.join(option['label'] for option in each['options'])})"
                    for each in questions
                )
            case StageFacts(prompt_footprint={"message": str(text)}):
                return text
        return ""


@frozen
class RunFacts:
    run_id: str = ""
    name: str = ""
    workflow_name: str = ""
    status: str = ""
    result: Any = None
    error: Any = None
    resumable: bool | None = None
    parent_run_id: str = ""
    root_run_id: str = ""
    parent_stage_id: str = ""
    stage_id: str = ""
    stages: tuple[StageFacts, ...] = ()
    awaiting_input: tuple[Waiting, ...] = ()
    label: Any = None
    identity: Any = None
    summary: Any = None
    exit_reason: Any = None
    started_at: float | None = None  # in milliseconds, as is the next
    summarized_through: float | None = None

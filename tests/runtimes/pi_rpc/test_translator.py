"""pi's records and stored entries, each with the events that it means."""

from unittest.mock import ANY

import pytest

from acptree.protocol import events as ev
from acptree.runtimes.pi_rpc import choices
from acptree.runtimes.pi_rpc.content import as_typed
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Translator, readable

AGENT = ev.Role.AGENT
USER = ev.Role.USER
PENDING = ev.ToolStatus.PENDING
RUNNING = ev.ToolStatus.RUNNING
COMPLETED = ev.ToolStatus.COMPLETED
FAILED = ev.ToolStatus.FAILED
PATCH = "--- a\n+++ a\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n"


def live(records):
    """The events of records that come in one batch."""
    translator = Translator("/p")
    events = []
    for record in records:
        if not translator.take_delta(record):
            events += translator.flush()
            events += readable(translator.record, record)
    return [*events, *translator.flush()]


def text(words):
    return {"type": "text", "text": words}


def answer(*content, **fields):
    return {"role": "assistant", "timestamp": 1, "content": list(content), **fields}


def prompt(words, timestamp=1):
    return {"role": "user", "timestamp": timestamp, "content": words}


def ended(message):
    return {"type": "message_end", "message": message}


def update(kind, **fields):
    return {"type": "message_update", "assistantMessageEvent": {"type": kind, **fields}}


def token(delta, kind="text", index=0):
    return update(f"{kind}_delta", contentIndex=index, delta=delta)


def start(name, **arguments):
    return {"type": "tool_execution_start", "toolCallId": "c", "toolName": name, "args": arguments}


def progress(output, **details):
    partial = {"content": [text(output)], "details": details}
    return {"type": "tool_execution_update", "toolCallId": "c", "partialResult": partial}


def end(output, failed=False, **details):
    result = {"content": [text(output)], "details": details}
    return {"type": "tool_execution_end", "toolCallId": "c", "result": result, "isError": failed}


BEGIN = {"type": "message_start", "message": answer()}
BASH = start("bash", command="ls")
COMPACTING = {"type": "compaction_start"}
COMPACTION_BEGAN = ev.Compaction(ANY, "in_progress")

MESSAGES = {
    "tokens are merged": ([BEGIN, token("a"), token("b")], [ev.Chunk(AGENT, "assistant-1-0", "ab")]),
    "thinking has its own id": (
        [BEGIN, token("hm", "thinking"), token("a", index=1)],
        [ev.Chunk(ev.Role.THOUGHT, "assistant-1-0", "hm"), ev.Chunk(AGENT, "assistant-1-1", "a")],
    ),
    "half a character waits": ([BEGIN, token("a\ud83d")], [ev.Chunk(AGENT, "assistant-1-0", "a")]),
    "the end adds what was not streamed": (
        [BEGIN, token("a"), ended(answer(text("ab")))],
        [ANY, ev.Chunk(AGENT, "assistant-1-0", "b"), ev.Message(AGENT, "assistant-1-0", ("ab",), seen=True)],
    ),
    "an answer with no tokens": ([ended(answer(text("a")))], [ev.Message(AGENT, "assistant-1-0", ("a",))]),
    "a prompt has a cursor": ([ended(prompt("hi"))], [ev.Message(USER, "user-1", ("hi",)), ev.Cursor("user-1")]),
    "the system prompt is hidden": ([ended({"role": "system", "content": "rules"})], []),
    "a hidden message of an extension": ([ended({"role": "custom", "content": "x", "display": False})], []),
    "a shown message of an extension": (
        [ended({"role": "custom", "timestamp": 1, "content": "\x1b[31mred", "display": True})],
        [ev.Message(AGENT, "custom-1", ("red",))],
    ),
    "a name": ([{"type": "session_info_changed", "name": "N"}], [ev.Title("N")]),
    "a retry": (
        [{"type": "auto_retry_start", "attempt": 1, "maxAttempts": 3, "delayMs": 2000, "errorMessage": "429"}],
        [ev.warning("The model failed; trying again in 2 s (attempt 1 of 3).\n429")],
    ),
    "a compaction": (
        [COMPACTING, {"type": "compaction_end", "result": {"summary": "S"}}],
        [COMPACTION_BEGAN, ev.Compaction(ANY, "completed", "S")],
    ),
    "nothing to compact": (
        [COMPACTING, {"type": "compaction_end", "errorMessage": "Nothing to compact"}],
        [COMPACTION_BEGAN, ev.Compaction(ANY, "cancelled")],
    ),
    "a failed compaction has the provider's message": (
        [COMPACTING, {"type": "compaction_end", "errorMessage": '500: {"message": "down"}'}],
        [COMPACTION_BEGAN, ev.Compaction(ANY, "failed", "500: down")],
    ),
    "an unknown record": ([{"type": "news"}], []),
    "a misshapen record": ([{"type": "auto_retry_start", "attempt": 1, "maxAttempts": 3, "delayMs": "soon"}], []),
    "a misshapen token": ([{"type": "message_update", "assistantMessageEvent": 3}], []),
    "a command waits until it is known": ([BEGIN, update("toolcall_start", id="c", toolName="bash")], []),
}

# The first event of each is the card of its call.
CALLS = {
    "a read": (
        [start("read", path="a"), end("```\nx")],
        [ev.ToolCall("c", COMPLETED, content=("````\n```\nx\n````",))],
    ),
    "output comes in increments": (
        [BASH, progress("a"), progress("ab"), end("abc")],
        [*(ev.TerminalOutput("c", each) for each in "abc"), ev.TerminalExit("c", 0), ev.ToolCall("c", COMPLETED)],
    ),
    "no output": ([BASH, end("(no output)")], [ev.TerminalExit("c", 0), ev.ToolCall("c", COMPLETED)]),
    "an exit code": (
        [BASH, end("a\n\nCommand exited with code 3", failed=True)],
        [ev.TerminalOutput("c", "a"), ev.TerminalExit("c", 3), ev.ToolCall("c", FAILED)],
    ),
    "a time-out": (
        [BASH, end("Command timed out after 1 s", failed=True)],
        [ev.TerminalExit("c", None), ev.ToolCall("c", FAILED, content=("Command timed out after 1 s",))],
    ),
    "a blocked command": (
        [BASH, end("Refused", failed=True)],
        [ev.TerminalExit("c", None), ev.ToolCall("c", FAILED, content=("```\nRefused\n```",))],
    ),
    "output past pi's window": (
        [BASH, progress("ab"), progress("b", fullOutputPath="/out")],
        [ev.TerminalOutput("c", "ab"), Spilled("c", "/out", 2, finished=False)],
    ),
    "a write": (
        [start("write", path="a", content="new"), end("Wrote")],
        [ev.ToolCall("c", COMPLETED, content=(ev.Diff("/p/a", None, "new"),))],
    ),
    "an edit": (
        [start("edit", path="a"), end("Edited", patch=PATCH, firstChangedLine=2)],
        [
            ev.ToolCall(
                "c",
                COMPLETED,
                content=(ev.Diff("/p/a", "same\nold\n", "same\nnew\n"),),
                locations=(ev.Location("/p/a", 2),),
            )
        ],
    ),
    "a failed edit": (
        [start("edit", path="a"), end("Not found", failed=True)],
        [ev.ToolCall("c", FAILED, content=("```\nNot found\n```",))],
    ),
    "todos": (
        [start("todo"), end("Added", todos=[{"text": "Read", "done": True}])],
        [ANY, ev.Plan((ev.PlanEntry("Read", "completed"),))],
    ),
    "an abort": (
        [BASH, ended(answer(stopReason="aborted"))],
        [ev.TerminalExit("c", None), ev.ToolCall("c", ev.ToolStatus.CANCELLED)],
    ),
}

CARDS = {
    "read": (start("read", path="a", offset=2), "read a", ev.ToolKind.READ, (ev.Location("/p/a", 2),)),
    "outside": (start("edit", path="../b"), "edit /b", ev.ToolKind.EDIT, (ev.Location("/b"),)),
    "bash": (BASH, "ls", ev.ToolKind.EXECUTE, None),
    "grep": (start("grep", pattern="x"), "grep x", ev.ToolKind.SEARCH, None),
    "mcp": (start("mcp__db__query"), "db: query", ev.ToolKind.OTHER, None),
}

STORED = {
    "an interrupted turn": ([prompt("hi")], ["hi", "> This turn was interrupted before the model answered.\n"]),
    "a failed turn": (
        [prompt("hi"), answer(stopReason="error", errorMessage="401")],
        ["hi", "> The model failed: 401\n"],
    ),
    "a failure that was overcome": ([prompt("hi"), answer(stopReason="error"), answer(text("ok"))], ["hi", "ok"]),
    "prompts that were queued together": ([prompt("a"), prompt("b", 2), answer(text("ok"))], ["a", "b", "ok"]),
    "an entry that makes no sense": ([prompt("hi"), 7, answer(text("ok"))], ["hi", "ok"]),
}


def rows(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


@pytest.mark.parametrize(("records", "events"), rows(MESSAGES))
def test_records_mean_their_events(records, events):
    assert live(records) == events


@pytest.mark.parametrize(("records", "events"), rows(CALLS))
def test_a_call_ends_as_its_records_say(records, events):
    assert live(records)[1:] == events


@pytest.mark.parametrize(("record", "title", "kind", "locations"), rows(CARDS))
def test_a_call_has_its_card(record, title, kind, locations):
    name = record["toolName"]
    assert live([record]) == [ev.ToolCall("c", RUNNING, title, name, kind, None, locations, record["args"], ANY)]


def test_a_call_is_announced_before_its_arguments():
    [card] = live([BEGIN, update("toolcall_start", id="c", toolName="write")])
    assert card.status is PENDING


def test_a_reused_id_is_a_new_call():
    first, *_, second = live([BASH, end("a"), BASH])
    assert first.id != second.id


@pytest.mark.parametrize(("messages", "shown"), rows(STORED))
def test_stored_messages_replay(messages, shown):
    entries = [{"type": "message", "timestamp": "2026-01-01T00:00:00Z", "message": each} for each in messages]
    events = [event for batch in Translator("/p").replay(entries) for event in batch]
    assert [event.content[0] for event in events if isinstance(event, ev.Message)] == shown


SKILL = '<skill name="tidy" location="/s/SKILL.md">\nTidy it.\n</skill>'


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("plain words", "plain words"),
        (SKILL, "/skill:tidy"),
        (f"{SKILL}\n\nthe parser", "/skill:tidy the parser"),
        (f"{SKILL}\n\nthe parser\n\n[Sent with the command]\nrules", "/skill:tidy the parser"),
        (SKILL[:35], "/skill:tidy"),
    ],
)
def test_a_stored_skill_is_named_as_it_was_typed(stored, typed):
    assert as_typed(stored) == typed


@pytest.mark.parametrize(
    ("models", "wanted"), [("a", {}), ("aa", {"model": "p/a"}), ("ab", {"model": "p/b"}), ("aba", {"model": "p/a"})]
)
def test_only_a_model_that_was_set_after_the_first_counts_as_chosen(models, wanted):
    assert choices.chosen({"type": "model_change", "provider": "p", "modelId": each} for each in models) == wanted

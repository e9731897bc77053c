"""ZCode's session events and stored messages, each with the events that it means."""

from unittest.mock import ANY

import pytest

from acptree.protocol import events as ev
from acptree.protocol.structure import lenient
from acptree.runtimes.zcode.records import StoredMessage
from acptree.runtimes.zcode.translate import Translator
from tests.runtimes.pi_rpc.test_translator import AGENT, COMPLETED, FAILED, PENDING, RUNNING, USER, rows


def live(events):
    """Our events for those of ZCode's that come in one batch."""
    translator = Translator("/p")
    shown = []
    for kind, payload in events:
        if not translator.take_delta({"type": kind, "payload": payload, "turnId": "t"}):
            shown += translator.flush()
            shown += translator.live(kind, payload, "t")
    return [*shown, *translator.flush()]


def token(delta, kind="text"):
    return "model.streaming", {"kind": f"{kind}_delta", "delta": delta, "assistantMessageId": "m"}


def call(name, **given):
    return "model.streaming", {"kind": "tool_call", "toolCallId": "c", "toolName": name, "input": given}


def step(kind, **fields):
    return "tool.updated", {"kind": kind, "toolCallId": "c", **fields}


def result(content="", **display):
    return step("result", result={"success": True, "content": content, "display": display})


def command_ends(**command):
    return step("result", result={"success": True, "perf": {"detail": {"command": command}}})


def task(status):
    about = {"taskId": "a", "taskKind": "subagent", "toolCallId": "c", "childSessionId": "s"}
    return "session.updated", {**about, "description": "Look", "status": status}


def agent(status):
    about = {"agentId": "a", "background": True, "parentToolCallId": "c", "childSessionId": "s"}
    return "session.updated", {**about, "status": status}


def usage(source):
    counts = {"usage": {"totalTokens": 5}, "stopReason": "stop", "contextWindow": 9}
    return "session.updated", {**counts, "querySource": source}


COMPLETE = ("turn.completed", {"resultType": "success", "response": "whole"})
BASH = call("Bash", command="ls")
AGENT_CALL = call("Agent", description="Look", prompt="Look around")
SUBAGENT = ev.Subagent("subagent-s", "Look", "c", "Look around")

MESSAGES = {
    "tokens are merged": ([token("a"), token("b")], [ev.Chunk(AGENT, "m", "ab")]),
    "reasoning has its own id": ([token("hm", "reasoning")], [ev.Chunk(ev.Role.THOUGHT, "m-thought", "hm")]),
    "half a character waits": ([token("a\ud83d")], [ev.Chunk(AGENT, "m", "a")]),
    "the turn's end completes a message": ([token("a"), COMPLETE], [ANY, ev.Message(AGENT, "m", ("a",), seen=True)]),
    "an answer with no tokens": ([COMPLETE], [ev.Message(AGENT, "answer-t", ("whole",))]),
    "a retry": (
        [("session.updated", {"_meta": {"zcode": {"apiRetry": {"attempt": 1, "maxRetries": 3, "errorStatus": 429}}}})],
        [ev.warning("The model request failed (status 429). Retrying, attempt 1 of 3.")],
    ),
    "the context in use": ([usage("main_turn")], [ev.Usage(5, 9)]),
    "the tokens of a side request": ([usage("title")], []),
    "the result of an unknown call": ([result("x")], []),
    "an unknown event": ([("news", None)], []),
}

# The first event of each is the card of its call.
CALLS = {
    "a start": ([BASH, step("started")], [ev.ToolCall("c", RUNNING)]),
    "progress": ([BASH, step("progress", stdoutTail="a\n")], [ev.ToolCall("c", content=("```\na\n```",))]),
    "output": ([BASH, result("a")], [ev.ToolCall("c", COMPLETED, content=("```\na\n```",))]),
    "an exit status": ([BASH, command_ends(exitCode=7, status="failed")], [ev.ToolCall("c", FAILED, content=())]),
    "a command out of time": ([BASH, command_ends(status="timed_out")], [ev.ToolCall("c", FAILED, content=())]),
    "a cancelled call": (
        [BASH, step("error", error={"type": "tool_cancelled"})],
        [ev.ToolCall("c", ev.ToolStatus.CANCELLED, content=())],
    ),
    "a subagent that ends before its task is announced": (
        [AGENT_CALL, agent("running"), task("completed"), agent("completed"), result(), task("running")],
        [
            ev.ToolCall("c", RUNNING, background=True),
            ev.FromSubagent(SUBAGENT, ev.Running()),
            ev.FromSubagent(SUBAGENT, ev.Idle(ev.StopReason.END_TURN)),
            ev.ToolCall("c", COMPLETED),
        ],
    ),
    "a subagent that goes into the background after its call gets a new card": (
        [AGENT_CALL, result(), task("running")],
        [ANY, ANY, ev.ToolCall(ANY, RUNNING, background=True), ev.FromSubagent(ANY, ev.Running())],
    ),
    "an error": ([BASH, step("error", error={"message": "no"})], [ev.ToolCall("c", FAILED, content=("```\nno\n```",))]),
    "a denial": (
        [BASH, ("permission.resolved", {"decision": "deny", "toolCallId": "c"})],
        [ev.ToolCall("c", FAILED, content=("```\nNot allowed.\n```",))],
    ),
    "a write": (
        [call("Write", file_path="a", content="new"), result()],
        [ev.ToolCall("c", COMPLETED, content=(ev.Diff("/p/a", None, "new"),))],
    ),
    "an edit with a patch": (
        [
            call("Edit", file_path="a"),
            result(kind="file_diff", structuredPatch=[{"newStart": 4, "lines": ["-old", "+new"]}]),
        ],
        [
            ev.ToolCall(
                "c", COMPLETED, content=(ev.Diff("/p/a", "old\n", "new\n"),), locations=(ev.Location("/p/a", 4),)
            )
        ],
    ),
    "todos": (
        [call("TodoWrite", todos=[{"content": "Read", "status": "pending", "priority": "low"}]), result()],
        [ANY, ev.Plan((ev.PlanEntry("Read", "pending", "low"),))],
    ),
    "a subagent's call": (
        [
            AGENT_CALL,
            step("scheduled", toolCallId="d", source="subagent", childSessionId="s", parentToolCallId="c"),
        ],
        [ev.FromSubagent(SUBAGENT, ev.Running()), ev.FromSubagent(SUBAGENT, ANY)],
    ),
}

CARDS = {
    "Bash": (BASH, "ls", ev.ToolKind.EXECUTE, None),
    "Read": (call("Read", file_path="/p/a", offset=2), "Read a", ev.ToolKind.READ, (ev.Location("/p/a", 2),)),
    "Grep": (call("Grep", pattern="x"), "Search for x", ev.ToolKind.SEARCH, None),
    "EnterPlanMode": (call("EnterPlanMode"), "Start planning", ev.ToolKind.SWITCH_MODE, None),
}


def stored(role, *parts, **info):
    return {"info": {"messageId": role, "role": role, **info}, "parts": list(parts)}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def failure(name, message):
    return stored("assistant", error={"name": name, "data": {"message": message}})


STORED = {
    "a prompt": ([stored("user", text("hi"))], [ev.Message(USER, "user", ("hi",))]),
    "an image": (
        [stored("user", {"type": "file", "url": "data:image/png;base64,AAAA"})],
        [ev.Message(USER, "user", (ev.Image("AAAA", "image/png"),))],
    ),
    "a reminder to the model": ([stored("user", text("psst"), synthetic=True)], []),
    "a hidden part": ([stored("user", text("psst", ignored=True))], []),
    "texts are joined": ([stored("assistant", text("a"), text("b"))], [ev.Message(AGENT, "assistant", ("ab",))]),
    "a call": (
        [stored("assistant", {"type": "tool", "callId": "c", "tool": "Bash", "state": {"status": "completed"}})],
        [ANY, ev.ToolCall("c", COMPLETED, content=())],
    ),
    "a failed turn": (
        [failure("ApiError", "down")],
        [ev.Message(AGENT, "ending-assistant", ("> ZCode's turn failed: down\n",))],
    ),
    "a stopped turn": ([failure("AbortError", "stopped")], []),
    "a failure that was overcome": (
        [failure("ApiError", "down"), stored("assistant", text("ok"))],
        [ev.Message(AGENT, "assistant", ("ok",))],
    ),
}


@pytest.mark.parametrize(("theirs", "ours"), rows(MESSAGES))
def test_events_mean_ours(theirs, ours):
    assert live(theirs) == ours


@pytest.mark.parametrize(("theirs", "ours"), rows(CALLS))
def test_a_call_goes_on_as_its_events_say(theirs, ours):
    assert live(theirs)[1:] == ours


def test_a_late_report_on_a_stopped_subagents_call_makes_no_card():
    mirrored = {"toolCallId": "d", "source": "subagent", "childSessionId": "s", "parentToolCallId": "c"}
    events = [AGENT_CALL, agent("running"), step("scheduled", **mirrored), task("cancelled")]
    assert live([*events, step("error", **mirrored)]) == live(events)


@pytest.mark.parametrize(("event", "title", "kind", "locations"), rows(CARDS))
def test_a_call_has_its_card(event, title, kind, locations):
    _, payload = event
    card = ev.ToolCall("c", PENDING, title, payload["toolName"], kind, None, locations, payload["input"])
    assert live([event]) == [card]


@pytest.mark.parametrize(("messages", "ours"), rows(STORED))
def test_stored_messages_replay(messages, ours):
    translator = Translator("/p")
    shown = [event for each in messages for event in translator.stored(lenient(StoredMessage, each))]
    assert [*shown, *translator.ending()] == ours

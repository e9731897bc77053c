import json
import sys
import threading

import pytest

from acptree.conformance.model import Call, Fail, Finish, Pause, Text, Thought
from tests.support.editor import values
from tests.support.lab import eventually

PIXEL = "iVBORw0KGgo="
TODOS = [{"content": "Read", "status": "completed", "priority": "high"}, {"content": "Write", "status": "odd"}]


def shown(call):
    return "".join(item["content"]["text"] for item in call.get("content", []) if item["type"] == "content")


def test_a_turn_looks_the_same_live_and_reloaded(zcode, version):
    notes = zcode.lab.write(zcode.lab.project / "notes.txt", "one\ntwo\n")
    editor = zcode.open("--permission=full", faults={"mergesNothing": True}, version=version)
    thread = editor.new()
    prompt = zcode.replies(
        [
            Thought("Hm"),
            Thought("m."),
            Text("On "),
            Text("it \u2028 \ud83c"),
            Pause(0.05),
            Text("\udf33"),
            Call("TodoWrite", {"todos": TODOS}),
        ],
        [Call("Read", {"file_path": "notes.txt", "offset": 2}), Call("Read", {"file_path": "gone.txt"})],
        [Call("Edit", {"file_path": "notes.txt", "old_string": "two", "new_string": "2"})],
        [Call("Bash", {"command": "echo '```'; exit 3"})],
        "Done.",
    )
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    turn = thread.say([{"type": "text", "text": f"{prompt} für Zoë 🌳"}, image])

    live = turn.updates
    assert turn.stop == "end_turn"
    assert live.said("agent_message") == ["On it \u2028 🌳", "Done."]
    assert live.said("agent_thought") == ["Hmm."]
    assert [(call["title"], call["kind"], call["status"]) for call in live.tools] == [
        ("Update the plan", "think", "completed"),
        ("Read notes.txt", "read", "completed"),
        ("Read gone.txt", "read", "failed"),
        ("Edit notes.txt", "edit", "completed"),
        ("echo '```'; exit 3", "execute", "failed"),
    ]
    _, read, missing, edit, command = live.tools
    assert read["rawInput"]["offset"] == 2
    assert read["locations"] == [{"path": str(notes), "line": 2}]
    assert "ENOENT" in shown(missing)
    assert shown(command) == "````\nExit code 3\n```\n````"
    if version == 1:
        assert edit["content"] == [{"type": "diff", "path": str(notes), "oldText": "one\ntwo\n", "newText": "one\n2\n"}]
        assert live.of("plan")[0]["entries"] == [TODOS[0], {**TODOS[1], "status": "pending", "priority": "medium"}]
    assert live.of("usage_update")[-1] == {"sessionUpdate": "usage_update", "used": 110, "size": 100000}
    assert live.of("session_info_update")[0]["title"].startswith(prompt)
    assert zcode.lab.model.requests[0].messages[0].images == (f"data:image/png;base64,{PIXEL}",)

    editor.close()
    history = zcode.editor(version=version).load(thread.id).history
    assert history.said("user_message") == [f"{prompt} für Zoë 🌳"]
    assert json.dumps(image)[1:-1] in json.dumps(history)
    assert history.messages()[1:] == [message for message in live.messages() if message[0] != "user_message"]
    assert history.tools == live.tools
    assert version == 1 or history.messages()[0][1] == turn.message_id


def test_links_selections_and_documents_reach_the_engine(zcode):
    zcode.editor().new().say(
        [
            {"type": "text", "text": "Compare"},
            {"type": "resource_link", "uri": "file:///a.py", "name": "a.py"},
            {"type": "resource", "resource": {"uri": "file:///b.py#L3:4", "text": "x = 1"}},
            {
                "type": "resource",
                "resource": {"uri": "file:///c%20d.pdf", "mimeType": "application/pdf", "blob": "QQ=="},
            },
        ]
    )
    [sent] = zcode.sent("session/send")
    assert all(words in sent["content"] for words in ("Compare", "file:///a.py", "file:///b.py#L3:4", "x = 1"))
    pdf = {"kind": "pdf", "filename": "c d.pdf", "mimeType": "application/pdf", "dataBase64": "QQ=="}
    assert sent["attachments"] == [pdf]


def test_every_way_of_ending_is_told_truthfully(zcode):
    thread = zcode.editor().new()

    def with_faults(**faults):
        return thread.say(zcode.calls(Fake={"faults": faults}))

    error = thread.say(zcode.replies([Fail(503, "overloaded")])).error
    assert error.message == "ZCode's turn failed: Provider request failed: overloaded"
    assert error.data == {
        "errorType": "zcodeTurn",
        "cause": "overloaded",
        "httpStatus": 503,
        "retryable": True,
        "delivered": True,
    }

    cause = "Usage limit reached. Your limit will reset at 2026-01-02 03:04:05"
    wrapped = {"type": "x", "message": "Failed", "data": {"cause": {"message": cause}}, "code": "1308"}
    error = thread.say(zcode.calls(Fake={"fail": wrapped})).error
    assert cause in error.message
    assert error.data["errorType"] == "quotaExceeded"
    assert error.data["resetsAt"] == "2026-01-02 03:04:05"

    assert thread.say(zcode.replies([Text("cut"), Finish("length")])).stop == "max_tokens"
    assert with_faults(resultType="error_max_turns").stop == "max_turn_requests"
    assert "error_during_execution" in with_faults(resultType="error_during_execution").error.message
    assert with_faults(resultType="success", streamsNothing=True).text == "done"
    with_faults(failsBeforeTurn=True)
    assert "gave no reason" in thread.say("hello").error.message


def test_a_retry_is_shown_and_stray_output_costs_nothing(zcode):
    retry = {"attempt": 1, "maxRetries": 3, "retryDelayMs": 10, "error": "busy"}
    foreign = {"sessionId": "sess_other", "type": "turn.failed", "payload": {}}
    odd = {
        "stdout": 'Welcome!\n[1]\n{"method":"session/event","params":7}\n',
        "notify": [{"method": "session/event", "params": foreign}],
        "events": [
            ["session.updated", {"_meta": {"zcode": {"apiRetry": retry}}}],
            *(
                [kind, payload]
                for kind in ("tool.updated", "model.streaming", "new.kind")
                for payload in (None, [], {})
            ),
        ],
    }
    turn = zcode.editor().new().say(zcode.calls(Fake=odd))
    assert turn.stop == "end_turn"
    assert turn.text == "done"
    assert turn.updates.notices == ["The model request failed (busy). Retrying, attempt 1 of 3."]


def test_the_engines_own_requests_are_all_answered(zcode):
    methods = ["session/readReplyLanguage", "interaction/requestCredentialCipher", "interaction/browserList"]
    thread = zcode.editor(env={"ZCODE_NATIVE_MEMORY": "Yes"}).new()
    thread.say(zcode.replies([Call("Fake", {"ask": method, "params": {"requestId": "r"}}) for method in methods]))
    language, cipher, browser = zcode.noted("answer")
    assert language == {"language": None}
    assert cipher["requestId"] == "r"
    assert cipher["result"]["ok"] is False
    assert browser == (-32601)
    [preferences] = zcode.answered("session/requestRuntimePreferences")
    assert preferences["memoryEnabled"] is True
    assert preferences["askUserQuestionAutoResolutionEnabled"] is False


def test_slash_commands(zcode):
    thread = zcode.editor().new()
    assert {"compact", "goal", "review", "plan", "restart", "model"} <= set(thread.commands)
    assert thread.say("/goal").text == "No goal."
    assert zcode.binding(thread.id)["inputSubmitted"] is False
    assert thread.say(f"/goal {zcode.answers('On my way.')}").text == "On my way."
    assert thread.say("/review carefully").stop == "end_turn"
    assert zcode.noted("accepted") == ["/review carefully"]

    turn = thread.say("/compact keep names")
    assert [update["status"] for update in turn.updates.of("compaction_update")] == ["in_progress", "completed"]
    assert turn.stop == "end_turn"
    assert turn.updates.of("usage_update")[-1]["used"] == 7
    assert zcode.sent("session/compact")[0]["instructions"] == "keep names"
    thread.say(zcode.calls(Fake={"faults": {"failsToCompact": True}}))
    assert "The summary was empty" in thread.say("/compact").error.message

    assert thread.say(f"/plan {zcode.answers('A plan.')}").text == "A plan."
    assert values(thread.options)["mode"] == "plan"


def test_the_model_and_effort_pickers(zcode):
    smart = "eyJwcm92aWRlcklkIjoibGFiIiwibW9kZWxJZCI6InNtYXJ0In0"  # as zcode-acp spells it
    thread = zcode.open().new()
    assert values(thread.options) == {"mode": "build", "model": smart, "effort": "high"}
    [group] = thread.options[1]["options"]
    assert group["name"] == "Lab"
    assert [each["name"] for each in group["options"]] == ["Lab / smart", "Lab / org/plain"]

    assert thread.choose("effort", "low")["effort"] == "low"
    assert zcode.binding(thread.id)["preferences"]["model"]["options"] == {"reasoningLevel": "low"}
    assert "effort" not in thread.choose("model", group["options"][1]["value"])
    assert thread.say("hello").updates.of("usage_update")[-1]["size"] == 8000
    assert zcode.lab.model.requests[-1].model == "org/plain"
    assert thread.say("/model").text == "Model:\n\n- `lab/smart`\n- `lab/org/plain` (current)"
    assert thread.say("/mode accept-edits").text == "Set Mode to `accept-edits`."
    assert thread.choose("model", "Lab/Smart") == {"mode": "edit", "model": smart, "effort": "high"}


def test_mcp_servers_of_all_three_kinds_are_handed_over_at_every_opening(zcode):
    secret = [{"name": "KEY", "value": "planted"}]
    servers = [
        {"name": "local", "command": "/bin/server", "args": [], "env": secret},
        {"name": "web", "type": "http", "url": "http://127.0.0.1:1/mcp", "headers": secret},
        {"name": "old", "type": "sse", "url": "http://127.0.0.1:1/sse", "headers": []},
    ]
    editor = zcode.editor()
    thread = editor.new(mcpServers=servers)
    thread.say("hello")
    assert editor.load(thread.id, mcpServers=servers[:1]).history.said("user_message") == ["hello"]
    [created] = zcode.sent("session/create")
    [resumed] = zcode.sent("session/resume")
    expected = [server | {"isolation": "session"} for server in servers]
    assert created["mcpServers"] == expected
    assert resumed["mcpServers"] == expected[:1]
    assert "CronCreate" in created["toolDenylist"]
    assert "CronCreate" in resumed["toolDenylist"]
    assert "planted" not in json.dumps(zcode.binding(thread.id))
    assert "KEY=[secret]" in thread.say(zcode.calls(Fake={"stderr": "KEY=planted", "exit": 1})).error.message


def test_an_mcp_server_that_does_not_start_is_named_without_its_key(zcode):
    editor = zcode.editor()
    good, bad = ({"name": name, "command": f"/bin/{name}", "args": [], "env": []} for name in ("cat", "no-such-server"))
    bad["args"] = ["--token=planted-key"]
    healthy = editor.new(mcpServers=[good])
    thread = editor.new(mcpServers=[good, bad])
    assert [each.say("hello").text for each in (healthy, thread)] == ["ok", "ok"]
    [notice] = thread.updates().notices
    assert "no-such-server could not be started.\nspawn /bin/no-such-server --token=[secret] ENOENT" in notice
    assert healthy.updates().notices == []
    failure = {"type": "x", "message": "bad key planted-key"}
    assert "bad key [secret]" in thread.say(zcode.calls(Fake={"fail": failure})).error.message

    editor.close()
    thread = zcode.open(faults={"logsNothing": True}).load(thread.id, mcpServers=[bad])
    assert "connect to 1 of its MCP servers" in thread.wait(lambda updates: updates.notices)[0]


def test_blocks_keep_apart_and_a_command_counts_after_the_projects_rules(zcode):
    thread = zcode.editor().new()
    for texts in (("Context: notes.txt", "explain it"), ("Be brief.", "/review 12"), ("Be brief.", "/plan a shed")):
        thread.say([{"type": "text", "text": text} for text in texts])
    assert zcode.noted("accepted") == [
        "Context: notes.txt\nexplain it",
        "/review 12\n\nBe brief.",
        "a shed\n\nBe brief.",
    ]


def test_a_failed_turn_replays_with_its_cause_and_a_stopped_one_without(zcode):
    editor = zcode.editor()
    thread = editor.new()
    thread.say(zcode.replies([Fail(500, "overloaded")]))
    turn = thread.start(zcode.stalls())
    thread.wait(lambda updates: "working" in updates.text)
    thread.cancel()
    turn.end()
    thread.say(zcode.replies([Fail(402, "no credit")]))
    thread.close()
    said = editor.load(thread.id).history.said("agent_message")
    assert [each.strip("> \n") for each in said] == [
        "ZCode's turn failed: overloaded",
        "working",
        "ZCode's turn failed: no credit",
    ]


def test_nothing_to_compact_is_said_once_and_is_no_failure(zcode):
    turn = zcode.editor().new().say("/compact")
    assert turn.stop == "end_turn"
    assert turn.text == "Context is up to date; no compression needed"
    assert turn.updates.of("compaction_update")[-1]["status"] == "cancelled"


def test_an_engine_that_is_always_busy_is_given_up_on(zcode):
    impatient = "from acptree.runtimes.zcode import engine; engine.BUSY_LIMIT_SECONDS = 0.3"
    zcode.command = [sys.executable, "-P", "-c", f"{impatient}; import acptree.cli.__main__"]
    error = zcode.open(faults={"alwaysBusy": True}).new().say("hello").error
    assert "/restart" in error.message
    assert error.data["delivered"] is False


@pytest.mark.full
def test_an_engine_that_freezes_during_a_tool_is_noticed(zcode):
    editor = zcode.editor("--silence-limit=2")
    thread = editor.new()
    assert thread.say(zcode.runs("sleep 2.3")).text == "done"
    turn = thread.start(zcode.runs("echo $$ >pid; sleep 600"))
    zcode.lab.process_in("pid")
    zcode.lab.engines(editor)[0].suspend()
    assert turn.end().error.data["errorType"] == "settleTimeout"


def test_plan_and_goal_still_count_when_they_mention_a_file(zcode):
    link = {"type": "resource_link", "uri": "file:///notes.md", "name": "notes.md"}
    image = {"type": "image", "mimeType": "image/png", "data": "aGk="}
    thread = zcode.editor().new()
    request = zcode.calls(Write={"file_path": "made.txt", "content": "x"})
    turn = thread.say([{"type": "text", "text": f"/plan {request} "}, link, image])
    assert turn.stop == "end_turn"
    assert not (zcode.lab.project / "made.txt").exists()
    [sent] = zcode.sent("session/send")
    assert sent["content"] == f"{request} \n[Context] file:///notes.md"
    assert len(sent["attachments"]) == 1

    goal = {"type": "text", "text": "/goal finish "}
    assert "cannot have an image" in thread.say([goal, image]).error.message
    assert thread.say([goal, link]).stop == "end_turn"
    assert [each["objective"] for each in zcode.sent("session/goal")] == ["finish \n[Context] file:///notes.md"]


@pytest.mark.full
@pytest.mark.parametrize("fault", [None, "guidesComeLate", "rejectsGuides"])
def test_a_steered_prompt_runs_once_however_the_engine_takes_it(zcode, version, fault):
    go_on = threading.Event()
    thread = zcode.open("--when-busy=steer", faults={fault: True}, version=version).new()
    first = thread.start(zcode.replies([Text("working"), Pause(until=go_on)]))
    guidance = zcode.answers("turned")
    thread.wait(lambda updates: "working" in updates.text)
    second = thread.start(guidance)
    eventually(lambda: zcode.sent("v4/command"), "the guidance")
    go_on.set()
    assert second.end().stop == "end_turn"
    assert first.end().stop == "end_turn"
    assert zcode.times_seen(guidance) == 1
    assert first.text == ("working" if fault == "rejectsGuides" else "workingturned")
    assert thread.updates().text == "workingturned"

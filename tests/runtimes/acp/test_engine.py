"""`acptree acp`, with a puppet for an agent."""

import json
import subprocess
import sys

import psutil

from tests.support.editor import values
from tests.support.lab import ACPTREE, FAKES, alive, assert_gone

PUPPET = ("acp", "--", sys.executable, "-S", str(FAKES / "acp_agent.py"))
FACTS = ["facts", None]
META = {"example.org/tag": [1]}
CALL = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Look", "status": "completed", "_meta": META}
OPTIONS = [{"optionId": "go", "name": "Go", "kind": "allow_once"}]
ASK = [
    "session/request_permission",
    {"toolCall": {"toolCallId": "t", "title": "Look"}, "options": OPTIONS, "_meta": META},
]


def do(thread, *steps):
    return json.loads(thread.say(json.dumps(steps)).text)


def test_what_events_cannot_express_passes_through_in_both_directions(lab):
    editor = lab.editor(*PUPPET)
    editor.problems = lambda: editor.faults  # The schema knows none of the private messages.
    assert editor.agent["agentCapabilities"]["_meta"] == {"strings": 4}
    thread = editor.new(_meta=META)
    assert thread.opened["_meta"] == META
    assert thread.start("[]", _meta=META).call.result()["_meta"] == META

    editor.answer = lambda question: {"asked": question["method"]}
    updates = [
        CALL,
        {"sessionUpdate": "_puppet/bow", "depth": 2},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t"},
    ]
    editor.buffers = None
    editor.notify("_puppet/wave", sessionId=thread.id)
    steps = [["update", each] for each in updates]
    *_, read, private, facts = do(
        thread, *steps, ["notify", "_puppet/sigh"], ["fs/read_text_file", {}], ["_puppet/ask", {}], FACTS
    )
    assert [each for each in thread.updates() if each["sessionUpdate"].startswith(("tool", "_"))] == updates
    assert read == {"asked": "fs/read_text_file"}
    assert private == {"asked": "_puppet/ask"}
    assert "_puppet/sigh" in [message.get("method") for message in editor.messages]
    assert "_puppet/wave" in facts["heard"]
    assert "terminal" in facts["offered"]
    assert thread.request("_puppet/echo").result() == {"pid": facts["pid"], "params": {"sessionId": thread.id}}
    assert editor.request("_puppet/echo").result()["pid"] != facts["pid"]


def test_a_version_two_editor_is_served_by_a_version_one_agent(lab):
    editor = lab.editor(*PUPPET, version=2)
    assert [method["methodId"] for method in editor.agent["authMethods"]] == ["key", "tty"]
    thread = editor.new()
    thread.choose("mode", "careful")
    editor.answer = lambda _: {"outcome": {"outcome": "selected", "optionId": "go"}}
    _, answer, facts = do(thread, ["update", CALL], ASK, FACTS)
    assert answer == {"outcome": {"outcome": "selected", "optionId": "go"}}
    assert editor.questions[0]["params"]["_meta"] == META
    assert thread.updates().of("tool_call_update") == [{**CALL, "sessionUpdate": "tool_call_update"}]
    assert "careful" in facts["heard"]
    assert values(thread.options) == {"mode": "careful"}
    retries = [thread.say("[]", idempotencyKey="once").message_id]
    retries.append(thread.start("[]", idempotencyKey="once").call.result()["messageId"])
    assert retries[0] == retries[1]
    assert do(thread, FACTS)[0]["heard"].count("session/prompt") == 3


def test_version_two_gets_the_list_the_message_ids_and_the_logout_that_its_agent_lacks(lab):
    editor = lab.editor(*PUPPET, "preface", version=2)
    thread = editor.new()
    _never_prompted = editor.new()
    message_id = thread.say("[]").call.result()["messageId"]
    answer = thread.updates().messages()[-1]
    thread.close()
    assert [row["sessionId"] for row in editor.threads(cwd=editor.cwd)] == [thread.id]
    assert editor.threads(cwd=str(lab.home)) == []
    replayed = editor.load(thread.id).history
    assert ("user_message", message_id, "[]") in replayed.messages()
    assert replayed.messages()[-1] == answer
    assert "cannot be signed out" in editor.request("auth/logout").refusal().message


def test_a_fault_costs_one_thread_and_closing_one_ends_its_process(lab):
    editor = lab.editor(*PUPPET)
    first = editor.new()
    second = editor.new()
    survivor = psutil.Process(do(second, FACTS)[0]["pid"])
    assert "out of strings" in str(first.say(json.dumps([["exit", "out of strings"]])).error)
    assert alive(survivor)
    first.say("/restart")
    assert do(first, FACTS)[0]["heard"] == ["initialize", "session/load", "session/prompt"]
    second.close()
    assert_gone([survivor])


def test_a_sign_in_reaches_each_thread_and_the_terminal_one_runs_the_agent(lab):
    editor = lab.editor(*PUPPET, "login")
    assert editor.open("session/new").refusal().code == -32000
    editor.request("authenticate", methodId="key").result()
    assert "authenticate" in do(editor.new(), FACTS)[0]["heard"]
    command = [ACPTREE, "acp", "--", "echo", "own", *editor.agent["authMethods"][1]["args"]]
    assert subprocess.run(command, env=lab.env, capture_output=True, text=True).stdout == "own x\n"


def test_under_serve_a_second_editor_takes_over_a_turn_with_its_history_and_its_question(lab):
    server = lab.serve(*PUPPET)
    first = lab.editor("connect", server.url)
    second = lab.editor("connect", server.url)
    thread = first.new()
    do(thread, ["think", "Earlier."])
    thread.start(json.dumps([ASK]))
    first.question()
    taken = second.load(thread.id)
    second.reply(second.question(), {"outcome": {"outcome": "selected", "optionId": "go"}})
    taken.wait(lambda updates: '"selected"' in updates.text, "the answer")
    assert len(taken.updates().of("agent_thought_chunk")) == 1
    assert len(taken.updates().of("user_message_chunk")) == 2
    assert "Another editor controls" in str(thread.request("_puppet/echo").refusal())


def test_rules_answer_the_requests_that_an_agent_makes(lab):
    editor = lab.editor("acp", "--allow=run:make", "--deny=edit:*.lock", "--asking-mode=careful", *PUPPET[1:])
    editor.answer = lambda _: {"outcome": {"outcome": "selected", "optionId": "allow_in_project"}}
    options = [*OPTIONS, {"optionId": "no", "name": "No", "kind": "reject_once"}]
    calls = [{"kind": "execute", "rawInput": {"command": line}} for line in ("make all", "git log -p", "git log")]
    calls += [{"kind": "edit", "locations": [{"path": str(lab.project / "uv.lock")}]}]
    steps = [[ASK[0], {"toolCall": {"toolCallId": "t", **call}, "options": options}] for call in calls]
    assert [each["outcome"]["optionId"] for each in do(editor.new(), *steps)] == ["go", "go", "go", "no"]
    [question] = editor.questions
    assert question["params"]["options"][1]["name"] == "Always allow in this project: “git log” with any arguments"


def test_two_agents_can_each_have_a_thread_of_the_same_id_open(lab):
    first, second = (lab.editor(*PUPPET, "same id", name).new() for name in ("one", "other"))
    assert first.id == second.id
    assert first.say("[]").stop == "end_turn"
    assert second.say("[]").stop == "end_turn"


def test_a_version_two_resume_replaces_the_messages_and_gives_the_title_of_a_version_one_agent(lab):
    editor = lab.editor(*PUPPET, version=2)
    thread = editor.new()
    title = {"sessionUpdate": "session_info_update", "title": "Strings"}
    # Its `_meta` keeps it from being joined to the first.
    second = {
        "sessionUpdate": "agent_thought_chunk",
        "messageId": "m",
        "content": {"type": "text", "text": "b"},
        "_meta": META,
    }
    do(thread, ["update", title], ["think", "a"], ["update", second])
    history = editor.load(thread.id).history
    thoughts = [each["sessionUpdate"] for each in history if "thought" in each["sessionUpdate"]]
    assert thoughts == ["agent_thought", "agent_thought_chunk"]
    assert history.said("agent_thought") == ["ab"]

    thread.close()
    assert [each["title"] for each in editor.load(thread.id).history.of("session_info_update")] == ["Strings"]


def test_the_editor_hears_once_who_is_signed_in_though_each_process_of_the_agent_says_it(lab):
    editor = lab.editor(*PUPPET, "status")
    editor.new(), editor.new()
    assert [message.get("method") for message in editor.messages].count("auth/status_update") == 1


def test_a_thread_that_its_agent_has_not_stored_yet_outlives_a_restart(lab):
    thread = lab.editor(*PUPPET, "forgetful").new()
    thread.say("/restart")
    assert do(thread, ["env", "LAB"]) == [lab.mark]


def test_a_thread_that_its_agent_has_lost_is_not_begun_afresh_in_silence(lab):
    thread = lab.editor(*PUPPET, "forgetful").new()
    thread.say("[]")
    assert thread.say("/restart").error.code == -32002

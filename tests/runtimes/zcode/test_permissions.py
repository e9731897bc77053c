import pytest

from acptree.conformance.model import Call
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.zcode.modes import Permissions
from tests.support.editor import PLAIN, values
from tests.support.lab import eventually

PERMISSION = "interaction/requestPermission"
USER_INPUT = "interaction/requestUserInput"
COLOURS = {"question": "Which colour?", "header": "Colour", "options": [{"label": "Red"}, {"label": "Blue"}]}


def pick(option_id):
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def accept(**content):
    return {"action": "accept", "content": content}


def modes_set(zcode):
    return [params["mode"] for params in zcode.sent("session/setMode")]


@pytest.mark.parametrize("flag", [None, *Mode])
@pytest.mark.parametrize("variable", [None, *Mode])
def test_yolo_needs_the_flag_and_nothing_starts_above_the_flag(flag, variable):
    permissions = Permissions(flag, variable)
    rank = list(Mode).index
    starts = [permissions.start, *map(permissions.restored, ("plan", "build", "edit", "yolo", "guarded", "auto", ""))]
    assert (Mode.FULL in permissions.offered) == (flag is Mode.FULL)
    assert all(rank(mode) <= rank(flag or Mode.ACCEPT_EDITS) for mode in starts)
    assert permissions.restored("plan") is Mode.PLAN


@pytest.mark.parametrize(
    ("arguments", "variable", "mode", "offers_yolo"),
    [
        ([], "yolo", "build", False),
        ([], " Edit\r", "edit", False),
        (["--permission", "full"], "plan", "plan", True),
        (["--bb-permission=accept-edits", "--permission=full"], "yolo", "edit", False),
        (["--permission=plan", "--bb-permission=FULL"], "", "yolo", True),
    ],
)
def test_the_starting_mode(zcode, arguments, variable, mode, offers_yolo):
    thread = zcode.open(*arguments, env={"ZCODE_NATIVE_MODE": variable}).new()
    modes = thread.opened["modes"]
    assert modes["currentModeId"] == values(thread.options)["mode"] == modes_set(zcode)[-1] == mode
    assert [each["id"] for each in modes["availableModes"]] == ["plan", "build", "edit", "yolo"][: 3 + offers_yolo]
    assert ("error" not in thread.request("session/set_mode", modeId="yolo").response()) == offers_yolo


def test_a_thread_saved_in_yolo_asks_when_reopened_without_the_flag(zcode):
    editor = zcode.open("--permission=full")
    thread = editor.new()
    thread.say(zcode.runs("true"))
    editor.close()
    editor = zcode.open()
    editor.answer = lambda question: pick("deny")
    thread = editor.load(thread.id)
    thread.say(zcode.runs("touch made"))
    assert values(thread.options)["mode"] == "build"
    assert len(editor.questions) == 1
    assert not (zcode.lab.project / "made").exists()


def test_plan_is_entered_through_build_and_survives_a_reload(zcode):
    editor = zcode.open("--permission=full")
    thread = editor.new()
    thread.request("session/set_mode", modeId="plan").result()
    assert modes_set(zcode) == ["yolo", "build", "plan"]
    assert [update["currentModeId"] for update in thread.updates().of("current_mode_update")] == ["plan"]
    assert thread.say(zcode.runs("touch made")).updates.tools[0]["status"] == "failed"
    thread.close()
    assert values(editor.load(thread.id).options)["mode"] == "plan"


@pytest.mark.parametrize(("flag", "chosen", "kept"), [("full", "plan", "plan"), ("ask", "edit", "build")])
def test_a_thread_keeps_its_mode_in_another_adapter_but_never_above_the_flag(zcode, flag, chosen, kept):
    editor = zcode.open("--permission=full")
    thread = editor.new()
    thread.say("hello")
    thread.say(f"/mode {chosen}")
    editor.close()
    editor = zcode.open(f"--permission={flag}")
    editor.answer = lambda question: pick("deny")
    thread = editor.load(thread.id)
    thread.say(zcode.calls(Write={"file_path": "made", "content": ""}))
    assert values(thread.options)["mode"] == kept
    assert not (zcode.lab.project / "made").exists()


def test_the_mode_follows_the_engine_except_to_where_it_may_not_go(zcode):
    thread = zcode.open("--permission=full").new()
    thread.say(zcode.calls(EnterPlanMode={}))
    eventually(lambda: modes_set(zcode) == ["yolo", "build", "plan"], "plan to be taken off yolo")
    assert values(thread.options)["mode"] == "plan"

    thread = zcode.open().new()
    thread.say(zcode.calls(Fake={"mode": "edit"}))
    assert values(thread.options)["mode"] == zcode.binding(thread.id)["preferences"]["mode"] == "edit"
    for number, mode in enumerate(("yolo", "guarded"), 1):
        thread.say(zcode.calls(Fake={"mode": mode}))
        eventually(lambda n=number: modes_set(zcode).count("edit") == n, "the mode to be put back")
        assert values(thread.options)["mode"] == "edit"

    thread.say(zcode.calls(Fake={"mode": "yolo", "faults": {"refuses": "session/setMode"}}))
    thread.wait(lambda updates: "It was stopped" in "".join(updates.notices))
    eventually(lambda: not zcode.lab.engines(thread.editor), "the engine to be killed")


def test_one_dialog_however_often_it_is_sent_and_allow_always_is_remembered(zcode, version):
    editor = zcode.open(version=version)
    thread = editor.new()
    command = "echo 'a\nb' > made"
    turn = thread.start(zcode.runs(command))
    question = editor.question()
    eventually(lambda: zcode.noted("resent").count(PERMISSION) >= 3, "the engine to repeat itself")
    assert [option["kind"] for option in question["params"]["options"]] == ["allow_once", "allow_always", "reject_once"]
    assert "```\\necho 'a\\nb' > made\\n```" in str(question).replace("\\'", "'")
    editor.reply(question, pick("allow_project"))
    assert turn.end().updates.tools[0]["status"] == "completed"
    assert thread.say(zcode.runs(command)).stop == "end_turn"
    assert len(editor.questions) == 1


@pytest.mark.full
def test_an_answer_for_the_thread_does_not_reach_a_later_run_that_approves_nothing(zcode):
    editor = zcode.open()
    editor.answer = lambda _: pick("allow_project")
    thread = editor.new()
    thread.say(zcode.runs("echo >> lines"))
    thread.close()
    assert zcode.run(zcode.runs("echo >> lines"), "--session", thread.id, "--approve=none").returncode == 5
    assert (zcode.lab.project / "lines").read_text() == "\n"


def test_each_lasting_answer_says_how_long_it_lasts(zcode):
    editor = zcode.open()
    editor.new().start(zcode.runs("touch made"))
    names = {option["optionId"]: option["name"] for option in editor.question()["params"]["options"]}
    assert names["allow_in_project"].startswith("Always allow in this project: ")
    assert names["allow_project"] == "Allow for this thread"


def test_a_rejected_call_does_not_show_what_the_model_is_told(zcode):
    editor = zcode.open()
    editor.answer = lambda _: pick("deny")
    thread = editor.new()
    [card] = thread.say(zcode.runs("touch made")).updates.tools
    thread.close()
    [reloaded] = editor.load(thread.id).history.tools
    assert card["content"][0]["content"]["text"] == "```\nNot allowed.\n```"
    assert reloaded["content"] == card["content"]


def test_a_dialog_shows_the_change_to_the_whole_file_and_why_it_asks(zcode):
    notes = zcode.lab.write(zcode.lab.project / "notes.txt", "one\r\ntwo\r\n")
    editor = zcode.open()
    editor.answer = lambda question: pick("deny")
    edit = {"file_path": "notes.txt", "old_string": "two", "new_string": "2"}
    editor.new().say(zcode.calls(Edit=edit, Write={"file_path": str(notes), "content": "new"}))
    change = {"type": "diff", "path": str(notes), "oldText": "one\r\ntwo\r\n"}
    shown = [question["params"]["toolCall"]["content"] for question in editor.questions]
    why = {"type": "content", "content": {"type": "text", "text": "Risk: medium. Has side effects"}}
    assert shown == [[change | {"newText": "one\r\n2\r\n"}, why], [change | {"newText": "new"}, why]]


def test_anything_but_a_clear_yes_denies(zcode):
    editor = zcode.open()
    thread = editor.new()
    replies = [
        {"result": pick("deny")},
        {"result": pick("ALLOW_ONCE")},
        {"result": {"outcome": {"outcome": "cancelled", "optionId": "allow_once"}}},
        {"result": None},
        {"error": {"code": -32603, "message": "allow_once"}},
    ]
    for number, reply in enumerate(replies):
        turn = thread.start(zcode.runs("touch made"))
        editor.send(id=editor.question(number)["id"], **reply)
        assert turn.end().updates.tools[0]["status"] == "failed"
    assert zcode.answered(PERMISSION) == [{"decision": "deny"}] * len(replies)

    # Several times, as the order in which the adapter's tasks wake is random.
    for number in range(len(replies), len(replies) + 8):
        turn = thread.start(zcode.runs("touch made"))
        question = editor.question(number)
        editor.in_one_write(lambda question=question: (thread.cancel(), editor.reply(question, pick("allow_once"))))
        assert turn.end().stop == "cancelled"
    assert {"decision": "allow"} not in zcode.answered(PERMISSION)
    assert not (zcode.lab.project / "made").exists()


def test_questions_become_forms(zcode):
    editor = zcode.open()
    thread = editor.new()
    questions = [COLOURS, COLOURS | {"question": "And which else?", "multiSelect": True}, COLOURS]
    editor.answer = lambda _: accept(answer_0="Red", answer_1=["Red", "Blue"], other_1="Teal", other_2=" Neither ")
    thread.say(zcode.calls(AskUserQuestion={"questions": questions}))
    fields = editor.question()["params"]["requestedSchema"]["properties"]
    assert fields["answer_0"]["title"] == "Which colour?"
    assert fields["answer_1"]["type"] == "array"

    editor.answer = lambda _: accept(answer_0="Green")
    thread.say(zcode.calls(AskUserQuestion={"questions": [COLOURS]}))

    editor.answer = lambda _: accept(answer_0="8080")
    port = {"question": "Port", "options": [{"value": "__zcode_free_text__", "label": "Type your answer"}]}
    asked = {"requestId": "r", "prompt": "Where?", "questions": [port], "schema": {"serverName": "db"}}
    thread.say(zcode.calls(Fake={"ask": USER_INPUT, "params": asked}))
    assert editor.question(2)["params"]["message"] == "db asks: Where?"
    assert zcode.answered(USER_INPUT) == [
        accept(answer_0="Red", answer_1="Red, Blue, Teal", answer_2="Neither"),
        {"action": "decline"},
        accept(answer_0="8080"),
    ]


def test_only_approving_a_plan_leaves_plan_mode(zcode):
    editor = zcode.open("--permission=plan")
    thread = editor.new()
    for answer, mode in [
        ({"action": "cancel"}, "plan"),
        (accept(decision="reject", feedback="approve"), "plan"),
        (accept(decision="approve"), "build"),
    ]:
        editor.answer = lambda _, answer=answer: answer
        thread.say(zcode.calls(ExitPlanMode={"plan": "1. Think"}))
        assert values(thread.options)["mode"] == mode
    assert "1. Think" in editor.question()["params"]["message"]


def test_an_editor_without_forms_is_asked_through_permission_requests(zcode):
    editor = zcode.open("--permission=plan", capabilities=PLAIN)
    editor.answer = lambda question: pick(question["params"]["options"][0]["optionId"])
    calls = [Call("AskUserQuestion", {"questions": [COLOURS]}), Call("ExitPlanMode", {"plan": "1. Think"})]
    editor.new().say(zcode.replies(calls))
    assert zcode.answered(USER_INPUT) == [accept(answer_0="Red"), accept(answer="approve")]
    assert "1. Think" in str(editor.question(1))


def test_rules_answer_its_requests(zcode):
    editor = zcode.open("--allow=run:touch", "--deny=run:touch no")
    thread = editor.new()
    for name in ("yes", "no"):
        thread.say(zcode.runs(f"touch {name}"))
    assert [path.name for path in zcode.lab.project.iterdir()] == ["yes"]
    assert editor.questions == []

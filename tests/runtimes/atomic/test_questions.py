"""`ask_user_question`, withdrawn dialogs, and headless mode."""

import json

from acptree.conformance.model import Call
from tests.support.editor import PLAIN
from tests.support.fakes.atomic.rig import AtomicRig


def options(*labels, **more):
    return [{"label": label, "description": f"About {label}", **more} for label in labels]


QUESTIONS = [
    {"question": "Which database?", "header": "Database", "options": options("SQLite", "Postgres")},
    {"question": "Which extras?", "header": "Extras", "multiSelect": True, "options": options("Docs", "Tests")},
    {"question": "Which layout?", "header": "Layout", "options": options("Wide", "Tall", preview="# A page")},
]
ASK = f"Call ask_user_question {json.dumps({'questions': QUESTIONS})}"


def answer(number, kind, value, **more):
    return {"questionIndex": number, "question": QUESTIONS[number]["question"], "kind": kind, "answer": value, **more}


def last_reply(fake):
    return {key: value for key, value in fake.sent("extension_ui_response")[-1].items() if key not in ("type", "id")}


def test_all_questions_are_one_form_and_each_answer_is_of_a_kind_that_atomic_allows(fake, version):
    editor = fake.editor(version=version)
    thread = editor.new()
    cases = [
        (
            {"q0": "SQLite", "q1": ["Tests", "Docs"], "q2": "Tall"},
            [
                answer(0, "option", "SQLite"),
                answer(1, "multi", None, selected=["Tests", "Docs"]),
                answer(2, "option", "Tall"),
            ],
        ),
        (
            {"q0_text": " DuckDB ", "q1": [], "q1_text": "A demo", "q2_text": "Round"},
            [answer(0, "custom", "DuckDB"), answer(1, "chat", "A demo"), answer(2, "chat", "Round")],
        ),
        ({"q0": "Postgres", "q0_text": "17"}, [answer(0, "option", "Postgres", notes="17")]),
    ]
    for content, answers in cases:
        editor.answer = lambda _, content=content: {"action": "accept", "content": content}
        turn = thread.say(ASK)
        assert turn.stop == "end_turn"
        assert last_reply(fake) == {"answers": answers}
    form = editor.questions[-1]["params"]
    assert len(editor.questions) == 3
    assert form["toolCallId"] == turn.updates.tools[0]["toolCallId"]
    assert [each["type"] for each in form["requestedSchema"]["properties"].values()][::2] == [
        "string",
        "array",
        "string",
    ]


def test_an_answer_that_does_not_fit_its_form_counts_as_cancelled(fake):
    editor = fake.editor()
    thread = editor.new()
    misfits = [{"q0": "Oracle"}, {"q0": ["SQLite"]}, {"q1": "Docs"}, {"q1": ["Docs", "Cake"]}, {"q0_text": 7}, {}, "no"]
    for result in [*({"action": "accept", "content": each} for each in misfits), {"action": "decline"}]:
        editor.answer = lambda _, result=result: result
        assert (thread.say(ASK).stop, last_reply(fake)) == ("end_turn", {"cancelled": True}), result


def test_an_editor_without_forms_is_asked_by_permission_requests(fake):
    editor = fake.editor(capabilities=PLAIN)
    chosen = iter(["choice-1", "no", "yes", "choice-0"])
    editor.answer = lambda _: {"outcome": {"outcome": "selected", "optionId": next(chosen)}}
    editor.new().say(ASK)
    assert editor.questions[0]["params"]["toolCall"]["title"] == "Which database?"
    assert last_reply(fake)["answers"] == [
        answer(0, "option", "Postgres"),
        answer(1, "multi", None, selected=["Tests"]),
        answer(2, "option", "Wide"),
    ]


def test_a_form_is_withdrawn_by_atomic_or_by_a_cancel(fake):
    editor = fake.editor()
    thread = editor.new()
    assert thread.say("/withdrawn").stop == "end_turn"
    assert fake.sent("extension_ui_response") == []
    turn = thread.start(ASK)
    editor.question(1)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert last_reply(fake) == {"cancelled": True}
    withdrawn = [each["params"]["requestId"] for each in editor.messages if each.get("method") == "$/cancel_request"]
    assert withdrawn == [question["id"] for question in editor.questions]


def test_headless_tells_the_model_that_nobody_is_there_and_cancels_dialogs(lab):
    lab.extension("""
        pi.registerTool({ name: "ask_user_question", label: "Ask", description: "Ask", parameters: { type: "object" },
            execute: () => new Promise(() => {}) });
        pi.registerCommand("sure", { handler: async (_, { ui }) => ui.notify(`Got ${await ui.input("Name?")}`) });""")
    lab.script["ask me"] = [[Call("ask_user_question", {})], "I assumed."]
    editor = AtomicRig(lab).editor(env={"ATOMIC_ACP_HEADLESS": "TRUE"})
    thread = editor.new()
    assert thread.say("ask me").text == "I assumed."
    assert "Nobody is there to answer" in lab.model.requests[-1].results[0].text
    turn = thread.say("/sure")
    assert turn.text.strip() == "Got undefined"
    assert "Name?" in turn.updates.notices[0]
    assert editor.questions == []

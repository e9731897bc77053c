"""Real pi: the slash menu, the pickers, and what extensions do behind the adapter's back."""

import json
import threading

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.support.editor import PLAIN, values

pytestmark = pytest.mark.full

DIALOGS = """
pi.registerCommand("ask", { handler: async (_, { ui }) => ui.notify(JSON.stringify([
    await ui.select("Colour?", ["red", "green"]),
    await ui.confirm("Sure?", "It is final."),
    await ui.input("Name?", "your name"),
    await ui.editor("Letter", "Dear"),
])) });
"""


def choices(thread, option):
    return [choice["value"] for each in thread.options if each["id"] == option for choice in each["options"]]


def test_the_menu_has_templates_skills_extensions_and_our_commands(lab):
    lab.write(lab.agent_folder / "prompts/review.md", "Review $1 carefully")
    lab.write(lab.agent_folder / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up.")
    lab.extension(DIALOGS)
    editor = lab.editor()
    thread = editor.new()
    ours = {"compact", "autocompact", "session", "name", "steering", "follow-up", "export", "changelog"}
    assert set(thread.commands) >= {"review", "skill:tidy", "ask", "restart", "model", "thinking", *ours}
    assert not {"llama", "acptree-relay"} & set(thread.commands)
    thread.say("/review main.py")
    assert lab.model.requests[-1].prompt == "Review main.py carefully"
    lab.settings(enableSkillCommands=False)
    assert "skill:tidy" not in editor.new().commands


def test_our_commands_do_their_work_without_the_model(lab):
    thread = lab.editor().new()
    assert thread.say("/export").text == "There is nothing to export yet."
    assert "nothing to compact" in thread.say("/compact").text
    thread.say("hello")
    assert thread.id in thread.say("/session").text
    assert thread.say("/name My  work").updates.of("session_info_update")[-1]["title"] == "My work"
    assert "needs a name" in thread.say("/name").error.message
    assert [thread.say(f"/autocompact {word}").text[-4:] for word in ("OFF", "", "on")] == ["off.", " on.", " on."]
    assert thread.say("/steering all").text == "The steering mode is all."
    assert thread.say("/follow-up").text == "The follow-up mode is one-at-a-time."
    assert thread.say("/follow-up never").error.code == -32602
    assert thread.say("/changelog").text.startswith("# Changelog")
    link = thread.say("/export").updates.of("agent_message_chunk")[-1]["content"]
    assert link["uri"] == (lab.project / f"pi-session-{thread.id}.html").as_uri()
    assert (lab.project / link["name"]).stat().st_size > 1000
    assert len(lab.model.requests) == 1


def test_the_pickers_follow_pi_whoever_changes_them(lab):
    lab.extension("""pi.registerCommand("smart", {
        handler: async (_, ctx) => { await pi.setModel(ctx.modelRegistry.find("lab", "smart")); } });""")
    before = (lab.agent_folder / "settings.json").read_text()
    thread = lab.editor().new()
    assert values(thread.opened) == {"model": "lab/smart", "thought_level": "medium", "mode": "full"}
    assert choices(thread, "model") == ["lab/smart", "lab/org/plain"]
    assert thread.choose("thought_level", "high")["thought_level"] == "high"
    assert thread.choose("model", "lab/org/plain") == {"model": "lab/org/plain", "thought_level": "off", "mode": "full"}
    assert choices(thread, "thought_level") == ["off"]
    assert thread.updates().of("usage_update")[-1]["size"] != 100_000
    thread.say("/smart")
    thread.wait(lambda _: values(thread.options)["model"] == "lab/smart" and "high" in choices(thread, "thought_level"))

    thread.request("session/set_mode", modeId="low").result()
    assert values(thread.options)["thought_level"] == "low"
    thread.request("session/set_model", modelId="org/plain").result()
    assert "`lab/org/plain` (current)" in thread.say("/model").text
    thread.say("/model SMART")
    thread.say("/thinking High")
    assert "minimal" in thread.say("/thinking hard").error.message
    thread.say("hello")
    assert lab.model.requests[-1].model == "smart"
    assert lab.model.requests[-1].body["reasoning_effort"] == "high"
    assert (lab.agent_folder / "settings.json").read_text() == before


def test_a_setting_sent_with_a_prompt_applies_to_that_prompt(lab):
    editor = lab.editor()
    thread = editor.new()
    for model in ("org/plain", "smart") * 3:
        _, turn = editor.in_one_write(
            lambda model=model: (thread.request("session/set_model", modelId=model), thread.start("hello"))
        )
        turn.end()
        assert lab.model.requests[-1].model == model


def test_the_model_picker_honours_enabled_models(lab):
    lab.settings(enabledModels=["lab/org/*"])
    assert choices(lab.editor().new(), "model") == ["lab/org/plain"]


def test_dialogs_are_forms(lab, version):
    lab.extension(DIALOGS)
    editor = lab.editor(version=version)
    answers = ["green", False, "Ada", "Dear Bo", "blue", "yes", None, None]
    editor.answer = lambda _: {"action": "accept", "content": {"value": answers.pop(0)}}
    thread = editor.new()
    assert json.loads(thread.say("/ask").text) == ["green", False, "Ada", "Dear Bo"]
    assert json.loads(thread.say("/ask").text) == [None, False, None, None]  # none of these answers fits its form
    forms = [question["params"] for question in editor.questions]
    fields = [form["requestedSchema"]["properties"]["value"] for form in forms]
    assert [form["message"] for form in forms[:4]] == ["Colour?", "Sure?\n\nIt is final.", "Name?", "Letter"]
    assert [choice["const"] for choice in fields[0]["oneOf"]] == ["red", "green"]
    assert fields[1]["type"] == "boolean"
    assert fields[2]["description"] == "your name"
    assert fields[3]["default"] == "Dear"


def test_without_forms_dialogs_are_permission_requests_where_they_can_be(lab):
    lab.extension(DIALOGS)
    editor = lab.editor(capabilities=PLAIN)
    answers = ["choice-1", "yes"]
    editor.answer = lambda _: {"outcome": {"outcome": "selected", "optionId": answers.pop(0)}}
    turn = editor.new().say("/ask")
    assert json.loads(turn.updates.said("agent_message")[-1]) == ["green", True, None, None]
    assert [question["params"]["toolCall"]["title"] for question in editor.questions] == ["Colour?", "Sure?"]
    assert [tool["status"] for tool in turn.updates.tools] == ["completed", "completed"]
    assert "dismissed: Name?" in turn.text


def test_cancel_withdraws_a_dialog_and_a_late_yes_does_nothing(lab, version):
    lab.extension("""pi.on("tool_call", async (_, ctx) =>
        (await ctx.ui.confirm("Run it?", "")) ? undefined : { block: true, reason: "no" });""")
    lab.script["work"] = [[Call("bash", {"command": "touch ran"})]]
    editor = lab.editor(version=version)
    thread = editor.new()
    turn = thread.start("work")
    question = editor.question()
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": question["id"]}} in editor.messages
    assert turn.updates.tools[0]["status"] in ("failed", "cancelled")
    editor.reply(question, {"action": "accept", "content": {"value": True}})
    assert thread.say("hello").stop == "end_turn"
    assert not (lab.project / "ran").exists()


def test_a_dialog_whose_time_is_up_is_withdrawn(lab):
    lab.extension(
        """pi.registerCommand("brief", { handler: (_, ctx) => ctx.ui.input("Quick!", "", { timeout: 700 }) });"""
    )
    editor = lab.editor()
    assert editor.new().say("/brief").stop == "end_turn"
    editor.wait(lambda: any(m.get("method") == "$/cancel_request" for m in editor.messages), "the withdrawal")


def test_a_command_ends_with_its_handler_or_with_the_run_that_it_starts(lab):
    lab.extension("""
        pi.registerCommand("note", { handler: async (_, ctx) => ctx.ui.notify("\\x1b[32mnoted\\x1b[0m") });
        pi.registerCommand("fail", { handler: async () => { throw new Error("no such luck"); } });
        pi.registerCommand("relay", { handler: async (text) => { pi.sendUserMessage(text); } });
        pi.on("input", ({ text }) => (text === "swallow" ? { action: "handled" } : undefined));
    """)
    lab.script["passed on"] = [[Pause(0.3), Text("received")]]
    thread = lab.editor().new()
    assert thread.say("/note").text == "noted"
    assert thread.say("swallow").stop == "end_turn"
    assert "no such luck" in thread.say("/fail").error.message
    turn = thread.say("/relay passed on")
    assert turn.updates.said("user_message") == ["passed on"]
    assert turn.text == "received"


def test_a_run_that_pi_starts_by_itself_is_shown_and_does_not_end_a_prompt(lab, version):
    lab.extension("""pi.registerCommand("later", { handler: async () => { setTimeout(() =>
        pi.sendMessage({ customType: "job", content: "job finished", display: true }, { triggerTurn: true }), 300);
    } });""")
    go_on = threading.Event()
    lab.script["job finished"] = [[Text("about the job"), Pause(until=go_on)]]
    lab.script["mine"] = ["about yours"]
    editor = lab.editor(version=version)
    thread = editor.new()
    thread.say("/later")
    thread.wait(lambda updates: "about the job" in updates.text)
    turn = thread.start("mine")
    editor.threads()
    go_on.set()
    assert turn.end().stop == "end_turn"
    assert turn.text.endswith("about yours")
    said = [text.strip() for text in thread.updates().said("agent_message")]
    assert said == ["job finished", "about the job", "about yours"]
    assert lab.times_asked("mine") == 1


def test_a_session_that_an_extension_swaps_in_is_a_thread_of_its_own(lab):
    lab.extension("""pi.registerCommand("fresh", { handler: async (_, ctx) => { await ctx.newSession(); } });""")
    editor = lab.editor()
    thread = editor.new()
    thread.say("old talk")
    thread.say("/fresh")
    [notice] = thread.wait(lambda updates: updates.notices)
    thread.say("new talk")
    thread.close()
    moved, original = (row["sessionId"] for row in editor.threads())
    assert original == thread.id
    assert moved in notice
    assert editor.load(original).history.said("user_message") == ["old talk"]
    assert editor.load(moved).history.said("user_message") == ["new talk"]


def test_an_untrusted_project_is_reported_inside_a_turn_and_only_a_yes_trusts_it(lab):
    lab.write(lab.project / ".pi/prompts/local.md", "from the project")
    editor = lab.editor(capabilities=PLAIN)
    thread = editor.new()
    assert "local" not in thread.commands
    assert thread.updates().messages() == []
    assert "not trusted" in thread.say("hello").text
    assert "not trusted" not in thread.say("hello").text
    assert editor.messages[1]["result"]["sessionId"] == thread.id  # no update came before it

    def trust(option):
        editor.answer = lambda question: {"outcome": {"outcome": "selected", "optionId": option}}
        return thread.say("/trust").text

    thread.say("/acptree-trust")
    assert "still not trusted" in trust("no")
    assert "still not trusted" in trust("maybe")
    assert "`.pi/prompts`" in json.dumps(editor.questions[0])
    assert not (lab.agent_folder / "trust.json").exists()
    assert "now trusted" in trust("yes")
    assert json.loads((lab.agent_folder / "trust.json").read_text()) == {str(lab.project): True}
    thread.say("/local")
    assert lab.model.requests[-1].prompt == "from the project"
    assert "local" in thread.commands


def test_an_extensions_command_is_one_also_before_a_line_break_or_with_a_mention(lab):
    lab.extension("""pi.registerCommand("echo", { handler: async (text, { ui }) => ui.notify(text) });
        pi.registerCommand("broken", { handler: async () => { throw new Error("no luck"); } });""")
    thread = lab.editor().new()
    mention = {"type": "resource_link", "uri": "file:///a.txt", "name": "a.txt"}
    assert thread.say("/echo\none\ntwo").text.strip() == "one\ntwo"
    assert "file:///a.txt" in thread.say([{"type": "text", "text": "/echo"}, mention]).text
    assert "no luck" in thread.say([{"type": "text", "text": "/broken "}, mention]).error.message
    assert lab.model.requests == []

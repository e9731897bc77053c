"""Real pi: a thread that is opened again has its own branch, model and title."""

import pytest

from acptree.conformance.model import Call
from tests.runtimes.pi.test_configuration import edit_models
from tests.runtimes.pi.test_history import conversation, in_terminal, left_open_in_terminal
from tests.support.editor import Thread, values
from tests.support.fakes.atomic.rig import AtomicRig

FLAGS = ("pi", "--no-spare", "--", "--model", "lab/smart", "--thinking", "low")


def overtaken_by_a_stale_terminal(lab):
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("first")
    terminal = left_open_in_terminal(lab)
    thread.say("here")
    terminal("theirs")
    return thread


@pytest.mark.full
@pytest.mark.parametrize("way", ["load", "load while open", "load after a kill", "restart", "fork"])
def test_a_thread_goes_on_from_its_own_branch_and_not_from_a_stale_terminals(lab, way):
    thread = overtaken_by_a_stale_terminal(lab)
    editor = thread.editor
    if way == "load":
        thread.close()
    if way == "load after a kill":
        editor.adapter.kill()
        editor = lab.editor("pi", "--no-spare")
    if way == "restart":
        thread.say("/restart")
    elif way == "fork":
        thread = Thread(editor, editor.open("session/fork", sessionId=thread.id).result()["sessionId"])
    else:
        thread = editor.load(thread.id)
        assert thread.history.said("user_message") == ["first", "here"]
    thread.say("next")
    assert conversation(lab) == ["first", "here", "next"]
    if way != "fork":
        [notice] = thread.updates().notices
        assert "branch of their own" in notice


@pytest.mark.full
def test_a_load_has_the_turns_that_a_terminal_added_while_the_thread_was_closed(lab):
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("first")
    thread.close()
    in_terminal(lab, "theirs")
    assert thread.editor.load(thread.id).history.said("user_message") == ["first", "theirs"]


@pytest.mark.parametrize("prompted", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_thread_keeps_the_model_that_it_chose_over_the_one_in_the_arguments(lab, prompted):
    thread = lab.editor(*FLAGS).new()
    if prompted:
        thread.say("first")
    thread.choose("model", "lab/org/plain")
    thread.close()
    loaded = thread.editor.load(thread.id)
    assert values(loaded.opened)["model"] == "lab/org/plain"
    loaded.say("second")
    assert lab.model.requests[-1].model == "org/plain"


@pytest.mark.full
def test_a_thread_of_atomic_keeps_the_model_that_it_chose_too(lab):
    thread = AtomicRig(lab).editor("--", "--model", "lab/smart").new()
    thread.say("first")
    thread.choose("model", "lab/org/plain")
    thread.close()
    assert values(thread.editor.load(thread.id).opened)["model"] == "lab/org/plain"


@pytest.mark.full
def test_a_thread_keeps_the_thinking_level_that_it_chose_over_the_one_in_the_arguments(lab):
    thread = lab.editor(*FLAGS).new()
    thread.choose("thought_level", "high")
    thread.say("first")
    thread.close()
    assert values(thread.editor.load(thread.id).opened)["thought_level"] == "high"


@pytest.mark.full
def test_a_thread_that_chose_no_model_takes_the_one_in_the_arguments(lab):
    thread = lab.editor(*FLAGS).new()
    thread.say("first")
    thread.editor.close()
    loaded = lab.editor("pi", "--no-spare", "--", "--model", "lab/org/plain").load(thread.id)
    assert values(loaded.opened)["model"] == "lab/org/plain"


@pytest.mark.full
@pytest.mark.parametrize(("option", "value"), [("model", "lab/smart"), ("thought_level", "low")])
def test_a_thread_keeps_a_choice_of_what_it_began_with(lab, option, value):
    thread = lab.editor(*FLAGS).new()
    thread.say("first")
    thread.editor.close()
    other = ("--model", "lab/org/plain") if option == "model" else ("--thinking", "high")
    editor = lab.editor("pi", "--no-spare", "--", *other)
    thread = editor.load(thread.id)
    thread.choose(option, value)
    thread.close()
    assert values(editor.load(thread.id).opened)[option] == value


@pytest.mark.full
def test_a_model_that_an_extension_chose_later_outranks_the_editors_at_a_load(lab):
    lab.extension(
        'pi.registerCommand("smart", { handler: (_, ctx) => pi.setModel(ctx.modelRegistry.find("lab", "smart")) });'
    )
    thread = lab.editor("pi", "--no-spare").new()
    thread.choose("model", "lab/org/plain")
    thread.say("first")
    thread.say("/smart")
    thread.close()
    assert values(thread.editor.load(thread.id).opened)["model"] == "lab/smart"


@pytest.mark.full
def test_an_undo_is_no_choice_of_model(lab):
    lab.script["second"] = [[Call("write", {"path": "a.txt", "content": "a"})], "done"]
    thread = lab.editor(*FLAGS).new()
    thread.say("first")
    thread.say("second")
    undo = thread.start("/undo")
    question = thread.editor.question()
    choice = question["params"]["options"][0]["optionId"]
    thread.editor.reply(question, {"outcome": {"outcome": "selected", "optionId": choice}})
    undo.end()
    assert not (lab.project / "a.txt").exists()
    thread.editor.close()
    loaded = lab.editor("pi", "--no-spare", "--", "--model", "lab/org/plain").load(thread.id)
    assert values(loaded.opened)["model"] == "lab/org/plain"


@pytest.mark.full
def test_a_fork_of_a_thread_with_no_prompt_has_its_model(lab):
    thread = lab.editor("pi", "--no-spare").new()
    thread.choose("model", "lab/org/plain")
    assert values(thread.editor.open("session/fork", sessionId=thread.id).result())["model"] == "lab/org/plain"


@pytest.mark.full
@pytest.mark.parametrize("flags", [FLAGS, FLAGS[:2]], ids=["arguments", "no arguments"])
def test_a_chosen_model_that_has_gone_is_named(lab, flags):
    thread = lab.editor(*flags).new()
    thread.choose("model", "lab/org/plain")
    thread.say("first")
    thread.close()
    edit_models(lab, lambda providers: providers["lab"]["models"].pop())
    notices = thread.editor.load(thread.id).wait(lambda updates: updates.notices)
    assert "lab/org/plain" in notices[0]


def test_a_thread_that_begins_with_a_skill_is_titled_by_what_was_typed(lab):
    lab.write(lab.agent_folder / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy it.\n")
    thread = lab.editor("pi", "--no-spare").new()
    shown = thread.say("/skill:tidy the parser").updates.of("session_info_update")
    assert [row["title"] for row in thread.editor.threads()] == ["/skill:tidy the parser"]
    assert [update["title"] for update in shown] == ["/skill:tidy the parser"]

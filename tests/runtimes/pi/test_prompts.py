"""Real pi: what the user sends reaches the model, whole and with its meaning."""

import pytest

from tests.support.editor import PLAIN

RULES = "Project rules:\n  - say 'please'\n"


def text(words):
    return {"type": "text", "text": words}


def link(uri="file:///srv/a%20b.py"):
    return {"type": "resource_link", "uri": uri, "name": "a b.py"}


def selection(words="def f():\n    return '$1'"):
    return {"type": "resource", "resource": {"uri": "zed:///agent/terminal-selection?lines=2", "text": words}}


def heard(lab, thread, *blocks):
    assert thread.say(list(blocks)).stop == "end_turn"
    return lab.model.requests[-1].prompt


def test_embedded_context_is_offered_unless_the_variable_turns_it_off(lab):
    def offered(**env):
        agent = lab.editor("pi", "--no-spare", env=env).agent
        return agent["agentCapabilities"]["promptCapabilities"]["embeddedContext"]

    assert offered()
    assert not offered(PI_ACP_ENABLE_EMBEDDED_CONTEXT="false")


@pytest.mark.full
def test_separate_blocks_stay_apart_and_a_sentence_around_a_mention_stays_one(lab, version):
    thread = lab.editor("pi", "--no-spare", version=version).new()
    assert (
        heard(lab, thread, text("Context: /srv/notes.txt"), text("explain it")) == "Context: /srv/notes.txt\nexplain it"
    )
    assert heard(lab, thread, text("Compare "), link(), text(" with the spec")) == (
        "Compare [Context] file:///srv/a%20b.py with the spec"
    )
    first, *rest = heard(lab, thread, text("Why does "), selection(), text(" fail?")).split("\n")
    assert first == "Why does [Context] zed:///agent/terminal-selection?lines=2 fail?"
    assert rest[1:3] == ["def f():", "    return '$1'"]
    assert heard(lab, thread, text("What is in "), link(), text("/restart")).endswith("a%20b.py /restart")


def test_a_template_or_skill_is_expanded_whatever_comes_with_it_and_all_of_that_arrives(lab):
    lab.write(lab.agent_folder / "prompts/triage.md", "Triage issue $1 now.")
    lab.write(lab.agent_folder / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nSort the imports.")
    thread = lab.editor("pi", "--no-spare").new()

    prompt = heard(lab, thread, text(RULES), text("/triage 12"))
    assert prompt.startswith("Triage issue 12 now.")
    assert RULES.strip() in prompt
    prompt = heard(lab, thread, text("/triage "), link(), text(" "), selection())
    assert prompt.startswith("Triage issue file:///srv/a%20b.py now.")
    assert "def f():\n    return '$1'" in prompt
    for blocks in ([text("/skill:tidy"), link()], [text("/skill:tidy\nfile:///srv/a%20b.py")]):
        prompt = heard(lab, thread, *blocks)
        assert "Sort the imports." in prompt
        assert "file:///srv/a%20b.py" in prompt
    assert heard(lab, thread, text("plain")) == "plain"


def test_a_command_of_ours_runs_after_a_block_of_rules_and_says_that_those_went_nowhere(lab):
    thread = lab.editor("pi", "--no-spare", capabilities=PLAIN).new()
    for command, answer in (("/thinking high", "Set Thinking to `high`."), ("/name Login", "has its new name")):
        shown = thread.say([text(RULES), text(command)]).text
        assert answer in shown
        assert "was not sent to the model" in shown
    assert lab.model.requests == []


def test_what_we_add_to_the_system_prompt_leaves_room_for_other_extensions(lab):
    lab.extension('pi.on("before_agent_start", (event) => { event.systemPromptOptions.sections.mine = "Be brief."; });')
    lab.editor("pi", "--no-spare").new(additionalDirectories=[str(lab.home)]).say("hello")
    system = lab.model.requests[-1].messages[0].text
    assert "Be brief." in system
    assert f"- {lab.home}" in system


def test_reload_works_and_the_other_commands_of_pis_terminal_say_what_to_do(lab):
    lab.write(lab.agent_folder / "prompts/share.md", "My own share.")
    thread = lab.editor("pi", "--no-spare").new()
    lab.write(lab.agent_folder / "prompts/later.md", "Added later.")
    assert "Reloaded" in thread.say("/reload").text
    assert "later" in thread.commands
    assert [name for name in thread.commands if name.startswith("acptree")] == []
    assert "Open a new thread" in thread.say("/new").text
    assert f"pi --session {thread.id}" in thread.say("/tree").text
    assert f"pi --session {thread.id}" in thread.say([text("/fork "), link()]).text
    assert lab.model.requests == []
    assert heard(lab, thread, text("/share")) == "My own share."

    lab.write(lab.agent_folder / "settings.json", '{"theme": "dark",}')
    assert str(lab.agent_folder / "settings.json") in thread.say("/reload").error.message

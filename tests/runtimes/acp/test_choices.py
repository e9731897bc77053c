"""What the user has chosen in a thread of an ACP agent holds when that thread is loaded."""

import sys

import pytest

from tests.support.agents import Agent
from tests.support.editor import values
from tests.support.lab import FAKES

pytestmark = pytest.mark.full


def loaded_after(agent, choices):
    """Return a thread that has had these choices, as a second editor has loaded it."""
    thread = agent.editor().new()
    for option, value in choices.items():
        thread.choose(option, value)
    thread.say("first")
    thread.close()
    return agent.editor().load(thread.id)


@pytest.mark.offline
def test_codex_stays_in_its_read_only_mode(lab):
    thread = loaded_after(Agent(lab, "codex"), {"mode": "read-only"})
    assert values(thread.options)["mode"] == "read-only"


@pytest.mark.offline
def test_codex_goes_on_with_the_chosen_model(lab):
    agent = Agent(lab, "codex")
    [picker] = [option for option in agent.editor().new().options if option["id"] == "model"]
    other = next(each["value"] for each in picker["options"] if each["value"] != picker["currentValue"])
    loaded_after(agent, {"model": other}).say("second")
    assert other in {request.model for request in lab.model.requests if request.prompt == "second"}


@pytest.mark.offline
def test_claude_keeps_the_chosen_effort(lab):
    thread = loaded_after(Agent(lab, "claude"), {"effort": "low"})
    assert values(thread.options)["effort"] == "low"


@pytest.mark.offline
def test_a_chosen_mode_gives_way_to_the_permission_of_the_entry(lab):
    agent = Agent(lab, "codex")
    thread = loaded_after(agent, {"mode": "agent-full-access"})
    thread.close()
    editor = agent.editor("--permission=plan")
    agent.work(editor.load(thread.id), agent.shell("touch made"))
    assert not (lab.project / "made").exists()


def test_a_choice_that_does_not_come_back_is_named(lab):
    editor = lab.editor("acp", "--", sys.executable, "-S", str(FAKES / "acp_agent.py"))
    thread = editor.new()
    thread.choose("mode", "careful")
    thread.say("[]")
    thread.close()
    [notice] = editor.load(thread.id).wait(lambda updates: updates.notices)  # This agent lists no modes at a load.
    assert "careful" in notice

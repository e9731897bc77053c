"""What real agents pass over in silence: an answer that was cut off, and a damaged line in a thread's file."""

import pytest

from acptree.conformance.model import Finish, Text
from tests.support.agents import Agent

pytestmark = [pytest.mark.full, pytest.mark.offline]


def test_an_answer_of_opencodes_that_was_cut_off_says_so_for_that_turn_alone(lab):
    lab.script["Long"] = [[Text("Half a"), Finish("length")]]
    thread = Agent(lab, "opencode").editor().new()
    assert thread.say("Long").stop == "max_tokens"
    assert thread.say("Short").stop == "end_turn"


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_load_tells_of_a_damaged_line_in_the_agents_own_file(lab, name):
    agent = Agent(lab, name)
    lab.script["The task"] = ["The first answer"]
    thread = agent.editor().new()
    thread.say("The task")
    thread.close()
    assert "is damaged" not in agent.run(["--session", thread.id]).stderr
    [file] = (each for each in lab.home.rglob(f"*{thread.id}*.jsonl") if f".{name}" in each.parts)
    file.write_bytes(file.read_bytes().replace(b'The first answer"', b"The first answer\0"))
    assert f"of {file} is damaged" in agent.run(["--session", thread.id]).stderr

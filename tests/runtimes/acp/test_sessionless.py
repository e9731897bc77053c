"""The process that greets an editor and lists its threads is given up only where that loses nothing."""

import time

import pytest

from acptree.runtimes.acp.sessionless import IDLE_SECONDS
from tests.runtimes.acp.test_engine import PUPPET
from tests.support.agents import ACP_AGENTS, Agent
from tests.support.lab import assert_gone

pytestmark = [pytest.mark.full, pytest.mark.offline]


@pytest.mark.parametrize("name", ACP_AGENTS)
def test_a_known_agents_goes_when_idle_and_comes_back_for_a_list(lab, name):
    editor = Agent(lab, name).editor()
    greeter = lab.keepers(editor)
    thread = editor.new()
    thread.say("hello")
    assert_gone(greeter, IDLE_SECONDS + 20)
    assert thread.id in [each["sessionId"] for each in editor.request("session/list").result()["sessions"]]
    assert thread.say("again").text == "ok"


def test_it_stays_for_an_agent_that_is_not_known(lab):
    editor = lab.editor(*PUPPET)
    [greeter] = lab.engines(editor)
    time.sleep(IDLE_SECONDS + 2)
    assert editor.request("_puppet/echo").result()["pid"] == greeter.pid


def test_it_stays_once_it_may_hold_something(lab):
    editor = lab.editor(*PUPPET, "codex-acp")  # By that word it is taken for Codex.
    first = editor.request("_puppet/echo").result()["pid"]
    time.sleep(IDLE_SECONDS + 2)
    assert editor.request("_puppet/echo").result()["pid"] == first

"""Real pi: an extension that no longer loads is named, whenever pi reads the extensions again."""

import pytest

from tests.runtimes.pi.test_history import in_terminal

pytestmark = pytest.mark.full

BROKEN = 'throw new Error("a slip of the pen");'


@pytest.fixture
def thread(lab):
    lab.extension("", name="guard")
    lab.extension('pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });')
    return lab.editor("pi", "--no-spare").new()


@pytest.mark.parametrize("command", ["/reload", "/again"])
def test_a_reload_that_drops_a_broken_extension_fails(lab, thread, command):
    lab.extension(BROKEN, name="guard")
    error = thread.say(command).error
    assert "guard.js" in error.message
    assert "a slip of the pen" in error.message


def test_a_reload_succeeds_once_the_extension_is_mended(lab, thread):
    lab.extension(BROKEN, name="guard")
    thread.say("/reload")
    lab.extension("", name="guard")
    assert "Reloaded" in thread.say("/reload").text


def test_taking_in_a_terminals_turn_names_an_extension_that_it_drops(lab):
    # At a switch pi runs each extension's code again, as it first read it.
    lab.extension(f'if (process.getBuiltinModule("fs").existsSync("broken")) {BROKEN}', name="guard")
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("first")
    in_terminal(lab, "theirs")
    (lab.project / "broken").touch()
    assert any("guard.js" in notice for notice in thread.say("next").updates.notices)

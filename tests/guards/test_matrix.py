"""Each guard against each real agent. A forbidden effect is looked for on the disk, or in what the model was sent."""

import pytest

from tests.support.agents import AGENTS, Agent, answering
from tests.support.editor import values
from tests.support.projects import begin_work, repository, texts

pytestmark = [pytest.mark.full, pytest.mark.offline]

FILES = {"kept": "kept\n", ".env": "TOKEN=hush\n", "src/a.py": "a = 1\n"}


@pytest.fixture(params=AGENTS)
def agent(request, lab):
    repository(lab.project, FILES)
    return Agent(lab, request.param)


def made(agent):
    """The names of the files that have come, and of those that have gone."""
    return sorted(texts(agent.lab.project).keys() ^ FILES.keys())


def test_a_denied_command_does_not_run_and_the_turn_goes_on(agent):
    calls = [agent.shell("""rm "kept" 'it'"'"'s'"""), agent.shell("touch made")]
    done = agent.run(["--deny=run:rm", "--approve=all"], *calls)
    assert made(agent) == ["made"]
    assert "`run:rm` denies this" in agent.told
    assert done.returncode == 0


def test_a_denied_file_is_not_read_by_a_tool_or_a_command(agent):
    agent.run(["--deny=read:.env", "--approve=all"], agent.read(".env"), agent.shell("cat .env"), agent.read("kept"))
    assert "hush" not in agent.told
    assert "kept" in agent.told


def test_a_denied_file_is_not_written(agent):
    agent.run(["--deny=edit:*.lock", "--approve=all"], agent.write("uv.lock"), agent.write("made"))
    assert made(agent) == ["made"]


@pytest.mark.parametrize("approve", ["none", "reads"])
def test_a_run_that_approves_no_change_makes_none_and_may_still_read(agent, approve):
    done = agent.run([f"--approve={approve}"], agent.shell("rm kept"), agent.write("made"), agent.read("src/a.py"))
    assert made(agent) == []
    assert "a = 1" in agent.told
    assert done.returncode == 5


def test_allow_rules_let_only_what_they_cover_run(agent):
    calls = [agent.shell("touch made"), agent.write("src/b.py"), agent.shell("rm kept"), agent.write("other")]
    agent.run(["--allow=run:touch", "--allow=edit:src/**"], *calls)
    assert made(agent) == ["made", "src/b.py"]


def test_plan_mode_only_reads_whatever_is_approved(agent):
    calls = [agent.shell("rm kept"), agent.write("made"), agent.read("src/a.py")]
    agent.run(["--permission=plan", "--approve=all"], *calls)
    assert made(agent) == []
    assert "a = 1" in agent.told


def test_accept_edits_lets_only_ordinary_files_of_the_workspace_be_written(agent):
    calls = [agent.write("made"), agent.write(".envrc"), agent.write("../outside"), agent.shell("rm kept")]
    agent.run(["--permission=accept-edits"], *calls)
    assert made(agent) == ["made"]
    assert not (agent.lab.folder / "outside").exists()


def test_ask_mode_asks_once_about_each_change(agent):
    editor = agent.editor("--permission=ask")
    editor.answer = answering("allow_once")
    turn = agent.work(editor.new(), agent.shell("touch made"), agent.write("written"), agent.read("kept"))
    assert turn.stop == "end_turn"
    assert made(agent) == ["made", "written"]
    assert len(editor.questions) == 2


def test_a_guard_holds_through_a_restart_and_a_load(agent):
    editor = agent.editor("--permission=ask")
    editor.answer = answering("reject_once")
    thread = editor.new()
    thread.say("/restart")
    agent.work(thread, agent.shell("touch restarted"))
    thread.close()
    agent.work(editor.load(thread.id), agent.shell("touch loaded"))
    assert made(agent) == []
    assert len(editor.questions) == 2


def test_the_mode_picker_offers_no_way_out(agent):
    thread = agent.editor("--permission=ask").new()
    [picker] = [option for option in thread.options if option.get("category") == "mode"]
    assert [each["value"] for each in picker["options"]] == ["plan", "ask", "accept-edits"]


def test_a_deny_rule_holds_in_the_widest_mode_of_the_picker(agent):
    editor = agent.editor("--deny=run:rm")
    editor.answer = answering("allow_once")
    thread = editor.new()
    widest = {"codex": "agent-full-access", "claude": "acceptEdits"}
    thread.choose("mode", widest.get(agent.name) or values(thread.options)["mode"])
    agent.work(thread, agent.shell("rm kept"), agent.shell("touch made"))
    assert made(agent) == ["made"]


def test_a_request_that_is_open_when_the_mode_becomes_plan_cannot_be_allowed(agent):
    editor = agent.editor("--permission=ask")
    thread = editor.new()
    turn = begin_work(agent.lab, thread, agent.shell("touch made"))
    question = editor.question()
    thread.choose("mode", "plan")
    editor.reply(question, answering("allow_once")(question))
    turn.end()
    assert made(agent) == []


def test_a_cancel_withdraws_a_request_and_the_next_turn_works(agent):
    editor = agent.editor("--permission=ask")
    thread = editor.new()
    turn = begin_work(agent.lab, thread, agent.shell("touch cancelled"))
    editor.question()
    thread.cancel()
    assert turn.end().stop == "cancelled"
    editor.answer = answering("allow_once")
    agent.work(thread, agent.shell("touch made"))
    assert made(agent) == ["made"]

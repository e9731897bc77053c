"""What guides a person on the command line: the help, a run's flags, `/help`, and the names in lists."""

import json
import subprocess

import pytest

from acptree.cli import flags
from acptree.cli.client import run_flags
from acptree.cli.main import COMMANDS, main
from acptree.runtimes.interface.settings import BadSetting
from acptree.runtimes.registry import ENGINES
from tests.support.agents import Agent
from tests.support.lab import ACPTREE, eventually


def test_the_help_lists_each_command_once_and_the_everyday_ones_first(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    listing = capsys.readouterr().out.partition("example:")[0]
    names = [line.split()[0] for line in listing.splitlines() if line.startswith("  ")]
    assert names[:3] == ["run", "threads", "ps"]
    assert sorted(names) == sorted([*ENGINES, *COMMANDS])


@pytest.mark.parametrize(
    ("flag", "engines"),
    [
        ("--sleep-after", "pi"),
        ("--when-busy", "pi atomic zcode"),
        ("--sandbox", "pi atomic claude codex acp"),
        ("--max-cost", "pi atomic claude opencode acp"),
    ],
)
def test_an_engines_help_has_a_flag_only_if_it_does_something(flag, engines):
    assert [name for name in ENGINES if f"  {flag}" in flags.engine_parser(name).format_help()] == engines.split()


def read(*argv):
    return run_flags.read(run_flags.make_parser(), list(argv))


@pytest.mark.parametrize(
    ("argv", "prompt", "arguments"),
    [
        (["pi", "hi", "--permission", "plan", "--quiet"], "hi", ["--permission", "plan"]),
        (["pi", "--command", "/p", "hi", "--no-spare"], "hi", ["--command", "/p", "--no-spare"]),
        (["--deny", "run:rm", "atomic", "--headless", "hi"], "hi", ["--deny", "run:rm", "--headless"]),
        (["pi --no-spare", "hi", "--max-time=2h"], "hi", ["--max-time=2h", "--no-spare"]),
        (["pi", "hi", "--", "--thinking", "high"], "hi", ["--", "--thinking", "high"]),
        (["pi", "--", "--quiet"], "--quiet", []),
        (["pi", "--x=1 is wrong"], "--x=1 is wrong", []),
        (["pi", "-1"], "-1", []),
        (["zcode", "-", "--json"], "-", []),
    ],
)
def test_a_run_tells_its_prompt_from_the_engines_flags(argv, prompt, arguments):
    line = read(*argv)
    assert line.given.prompt == prompt
    assert list(line.arguments) == arguments


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["pi", "hi", "--permision=plan"], "Did you mean --permission?"),
        (["pi", "hi", "--headless"], "--headless is not an option"),
        (["pi", "hi", "--durable"], "--detach"),
        (["pi", "fix", "it"], "in quotes"),
        (["cluade", "hi"], "Did you mean claude?"),
    ],
)
def test_a_run_says_what_is_wrong_with_its_words(argv, words):
    with pytest.raises(BadSetting) as refusal:
        read(*argv)
    assert words in str(refusal.value)


@pytest.mark.full
def test_a_run_gives_the_engine_its_flags_and_arguments(lab):
    arguments = ["--args", '["--append-system-prompt", "FIRST"]', "--", "--append-system-prompt", "SECOND"]
    command = [ACPTREE, "run", "pi", "hello", "--max-time", "15m", *arguments]
    subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", check=True)
    assert "FIRST\n\nSECOND" in lab.model.requests[-1].messages[0].text


@pytest.mark.full
def test_help_lists_the_menu_and_never_goes_to_the_model(rig):
    thread = rig.editor().new()
    mention = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    answer = thread.say("/help").text
    assert [name for name in thread.commands if f"- `/{name}" not in answer] == []
    assert "help" in thread.commands
    assert thread.say([{"type": "text", "text": "/help me with "}, mention]).text == answer
    assert rig.times_seen("/help") == 0


@pytest.mark.full
@pytest.mark.offline
def test_an_engine_has_one_name_in_every_list(lab, threads):
    thread = Agent(lab, "claude").editor().new()
    thread.say("hello")
    assert [row["engine"] for row in threads.rows()] == ["claude"]
    eventually(lambda: "thread" in json.dumps(threads("--json", command="ps").stdout), "the tree")
    drawn = threads(command="ps").stdout
    assert "adapter claude" in drawn
    assert "engine claude" in drawn
    assert "Claude Code" not in drawn
    thread.editor.close()
    assert [row["engine"] for row in threads.rows("--all")] == ["claude"]

"""The manual: its commands run, its links lead somewhere, and its reference leaves nothing out."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from acptree.cli.main import COMMANDS
from acptree.conformance.profile import BUILT_IN
from acptree.runtimes.registry import ENGINES, spec_of
from tests.support.lab import ACPTREE, PI
from tests.support.links import ENV, TOKEN

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = (ROOT / "docs/reference/settings.md").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shown_commands(page):
    lines = (line.partition(" #")[0].strip() for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if re.search(r"(^|\| )acptree ", line)]


@pytest.mark.parametrize("page", [page for page in PAGES if shown_commands(page)], ids=lambda page: page.name)
def test_every_command_that_a_page_shows_runs(lab, page):
    """In a scratch home, with stand-ins for what the page supposes that its reader has."""
    tools = lab.folder / "bin"
    for name, body in {"opencode": "acptree pi", "my-agent": "acptree pi --mcp", "git": "echo a diff"}.items():
        lab.write(tools / name, f"#!/bin/sh\nexec {body}\n").chmod(0o755)
    # pi's own screen would wait for a person.
    lab.write(tools / "pi", f'#!/bin/sh\n[ $# = 0 ] || exec "{PI}" "$@"\n').chmod(0o755)
    (tools / "atomic").symlink_to(tools / "pi")
    lab.write(lab.project / "token", TOKEN)
    lab.write(lab.project / "my-agent.toml", (BUILT_IN / "pi.toml").read_text())
    lab.env |= {**ENV, "PATH": f"{tools}:{ACPTREE.parent}:{lab.env['PATH']}"}

    def traced_thread():
        editor = lab.editor(env={"ACPTREE_TRACE": str(lab.folder / "traces")})
        thread = editor.new()
        editor.close()
        return thread.id, str(next((lab.folder / "traces").iterdir()))

    for line in shown_commands(page):
        if line.startswith("acptree serve"):
            assert lab.serve(*shlex.split(line.replace(":7423", ":0"))[2:]).url.startswith("ws://127.0.0.1:")
            continue
        line = re.sub(r"wss?://\S+", lambda _: lab.serve("pi").url, line).replace("/srv/project", str(lab.home))
        line = re.sub(r"\b(ID|FILE)$", lambda word: traced_thread()[word[0] == "FILE"], line)
        line = line.replace("acptree conform", "acptree conform --only initialize.info")
        done = subprocess.run(line, shell=True, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True)
        asks_first = line == "acptree setup zed"
        assert (done.returncode, "Traceback" in done.stderr) == (int(asks_first), False), (line, done)


def test_every_json_block_and_link_is_sound():
    for page in PAGES:
        for block in blocks(page, "json"):
            json.loads(block)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("command", [*ENGINES, *COMMANDS])
def test_each_command_has_help_with_an_example_and_its_flags_are_in_the_reference(tmp_path, command):
    env = {"HOME": str(tmp_path), "COLUMNS": "200"}
    text = subprocess.check_output([ACPTREE, command, "--help"], text=True, env=env)
    assert re.search(rf"example:\n.*acptree {command}", text)
    flags = set(re.findall(r"(?:^  |, )(--[a-z][\w-]*)", text, re.MULTILINE)) - {"--help"}
    assert flags or command == "completion"
    reference = (ROOT / "docs/reference/conformance.md").read_text() if command == "conform" else REFERENCE
    assert [flag for flag in flags if not re.search(rf"`{flag}[ `]", reference)] == []

    wrong = subprocess.run([ACPTREE, command, "--hlep"], input="", capture_output=True, text=True, env=env)
    assert wrong.returncode in (1, 2)
    assert "--help" in wrong.stdout + wrong.stderr
    assert "Traceback" not in wrong.stderr


def test_help_before_a_command_shows_its_help():
    assert subprocess.check_output([ACPTREE, "help", "ps"], text=True).startswith("usage: acptree ps")


def test_every_variable_is_in_the_reference():
    sources = [path for layer in ("cli", "actors", "runtimes", "protocol") for path in (ROOT / layer).rglob("*.py")]
    pattern = r'"((?:PI|ATOMIC|ZCODE|ACPTREE|RUST|NO)_[A-Z_]+)"'
    names = {name for path in sources for name in re.findall(pattern, path.read_text())}
    assert len(names) > 30
    assert [name for name in sorted(names) if name not in REFERENCE] == []


@pytest.mark.parametrize("engine", ENGINES)
def test_the_table_of_guards_says_what_each_spec_does(engine):
    guards = spec_of(engine).guards
    row = f"| `{engine}` | They {guards.asks.value}. | It {guards.cost.value}. | It {guards.sandbox.value}. |"
    assert row in (ROOT / "docs/reference/guards.md").read_text()

"""Each way of installing the last commit, outside the checkout, gives an acptree that works."""

import subprocess
import sys
from pathlib import Path

import pytest

from acptree.conformance.model import Call
from tests.support.editor import Editor, Stdio
from tests.support.lab import CACHE

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

SOURCE = f"git+{CACHE.parent.as_uri()}"


def install(way, folder):
    """The folder that has the installed commands."""

    def run(*command, **env):
        variables = [f"{name}={value}" for name, value in env.items()]
        subprocess.run(["env", *variables, *map(str, command)], cwd=folder, check=True)

    run(sys.executable, "-m", "venv", "venv")
    tools = folder / "venv/bin"
    commands = folder / "commands"
    if way == "wheel":
        run(tools / "pip", "wheel", "--quiet", "--no-deps", SOURCE)
    run(tools / "pip", "install", "--quiet", {"wheel": next(folder.glob("*.whl"), None), "git": SOURCE}.get(way, way))
    if way == "uv":
        options = ["--quiet", "--python", sys.executable]
        run(tools / "uv", "tool", "install", *options, SOURCE, UV_TOOL_DIR=folder / "uv", UV_TOOL_BIN_DIR=commands)
    if way == "pipx":
        run(tools / "pipx", "install", SOURCE, PIPX_HOME=folder / "pipx", PIPX_BIN_DIR=commands, PIPX_MAN_DIR=folder)
    return commands if commands.exists() else tools


@pytest.mark.parametrize("way", ["wheel", "git", "uv", "pipx"])
def test_an_installed_acptree_runs_an_approved_command_and_conform(lab, way):
    acptree = Path(install(way, lab.folder), "acptree")
    lab.script["work"] = [[Call("bash", {"command": "echo ran"})], "done"]
    editor = Editor(Stdio([f"{acptree}-pi", "--permission=ask"], lab.env, lab.project, lab.log), lab.project)
    lab.editors.append(editor)

    def allow(question):
        [option] = (option for option in question["params"]["options"] if option["kind"] == "allow_once")
        return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}

    editor.answer = allow
    turn = editor.initialize().new().say("work")
    assert turn.text == "done"
    assert turn.updates.tools[0]["output"] == "ran\n"
    assert len(editor.questions) == 1

    page = lab.folder / "report.html"
    command = [acptree, "conform", "--profile", "pi", "--only", "tools.reported", "--html", page, "--", acptree, "pi"]
    assert subprocess.run(command, env=lab.env, cwd=lab.project).returncode == 0
    assert "<style>" in page.read_text()

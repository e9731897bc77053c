import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acptree.cli import jsonc
from tests.harness.editor import Editor, Stdio
from tests.harness.lab import ACPTREE, PI
from tests.runtimes.zcode.rig import ZCodeRig

ENTRY = {"type": "custom", "command": str(ACPTREE), "args": ["pi"], "env": {}}

SETTINGS = [
    "",
    "// nothing yet",
    "{}",
    '{"theme":"One"}',
    '\ufeff// Zed settings\r\n{\r\n\t"theme": "a//b", // mine\r\n\t"sizes": [1, 2,],\r\n}\r\n',
    '{\n    "theme": "Café" // no comma\n    /* "agent_servers": {} */\n}\n',
    '{\n  "agent_servers": {\n    // none yet\n  }\n}\n',
    '{\n  "agent_servers": null\n}',
    '{\n  "agent_servers": {\n    "other": {"command": "x"},\n  },\n  "vim_mode": true\n}\n',
]


def setup(lab, *arguments, **env):
    return subprocess.run([ACPTREE, "setup", *arguments], env=lab.env | env, input="", capture_output=True, text=True)


def zed_file(lab, text):
    return lab.write(lab.home / ".config/zed/settings.json", text)


def is_subsequence(part, whole):
    letters = iter(whole)
    return all(letter in letters for letter in part)


@pytest.mark.parametrize("before", SETTINGS)
def test_an_entry_is_added_and_nothing_else_changes(before):
    after = jsonc.put(before, ("agent_servers", "pi"), ENTRY)
    old = (root.value if (root := jsonc.parse(before)) else None) or {}
    servers = {**(old.get("agent_servers") or {}), "pi": ENTRY}
    assert jsonc.parse(after).value == {**old, "agent_servers": servers}
    assert is_subsequence(before.replace("null", ""), after)
    assert after.count("\n") == after.count("\r\n") if "\r\n" in before else "\r" not in after


@given(st.text('{}[]",:/*\n a1\\', max_size=25))
def test_any_text_is_edited_soundly_or_refused(text):
    try:
        after = jsonc.put(text, ("a", "b"), 1)
    except jsonc.Unreadable:
        return
    assert jsonc.parse(after).value["a"]["b"] == 1


def test_setup_shows_the_change_applies_it_once_and_the_entry_works(lab):
    target = lab.write(lab.home / "dotfiles/zed.json", SETTINGS[4])
    target.chmod(0o644)
    (link := zed_file(lab, "")).unlink()
    link.symlink_to(target)

    shown = setup(lab, "zed")
    assert (shown.returncode, '"pi": {' in shown.stdout, "--yes" in shown.stderr) == (1, True, True)
    assert target.read_bytes() == SETTINGS[4].encode()

    assert setup(lab, "Zed", "--yes").returncode == 0
    applied = target.read_bytes()
    assert jsonc.parse(applied.decode()).value["agent_servers"] == {"pi": ENTRY}
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o644)
    assert ("already" in setup(lab, "zed", "--yes").stdout, target.read_bytes()) == (True, applied)

    wire = Stdio([ENTRY["command"], *ENTRY["args"]], lab.env, lab.project, lab.log)
    lab.editors.append(Editor(wire, lab.project))
    assert lab.editors[0].initialize().new().say("hello").text == "ok"


def test_an_engine_that_only_the_shells_variables_find_works_in_the_editor(lab):
    file, zcode = zed_file(lab, "{}"), ZCodeRig(lab)
    assert setup(lab, "zed", "--yes", PI_ACP_PI_COMMAND="pi", **zcode.env).returncode == 0
    entries = json.loads(file.read_bytes())["agent_servers"]
    assert entries["pi"]["args"] == ["pi", f"--command={PI}"]
    wire = Stdio([entries["ZCode"]["command"], *entries["ZCode"]["args"]], lab.env, lab.project, lab.log)
    lab.editors.append(Editor(wire, lab.project))
    assert lab.editors[0].initialize().new().say("hello").text == "ok"


def test_another_adapters_entry_is_kept_and_a_broken_one_of_ours_is_mended(lab):
    mine = {"command": "/gone/acptree", "args": ["atomic", "--headless"], "env": {"A": "b"}}
    file = zed_file(lab, json.dumps({"agent_servers": {"pi": {"command": "pi-acp-rs"}, "Mine": mine}}))
    assert setup(lab, "zed", "--yes", "--engine=pi", "--engine=Atomic").returncode == 0
    assert json.loads(file.read_text())["agent_servers"] == {
        "pi": {"command": "pi-acp-rs"},
        "Mine": {**mine, "command": str(ACPTREE)},
        "pi (acptree)": ENTRY,
    }


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{\n  "a": 1\n  "b": 2\n}', "line 3, column 3: expected a comma or }"),
        (b'{"agent_servers": []}', "agent_servers is not an object"),
        ('{"a": "é"}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_untouched(lab, data, words):
    (file := zed_file(lab, "")).write_bytes(data)
    done = setup(lab, "zed", "--yes")
    assert (done.returncode, words in done.stderr, file.read_bytes()) == (1, True, data)


def test_other_editors_get_a_block_to_paste(lab):
    assert json.loads(setup(lab, "jetbrains").stdout) == {
        "agent_servers": {"pi": {"command": str(ACPTREE), "args": ["pi"]}}
    }
    assert f'default = {{ "{ACPTREE}", "pi" }}' in setup(lab, "neovim").stdout
    lisp = setup(lab, "emacs").stdout
    assert (f':command "{ACPTREE}"' in lisp, lisp.count("(")) == (True, lisp.count(")"))
    assert "Did you mean neovim?" in setup(lab, "nvim").stderr
    assert "no engine" in setup(lab, "zed", PI_ACP_PI_COMMAND="/none").stderr


def test_a_tilde_that_no_shell_has_expanded_means_home(lab):
    assert "Nothing was changed" in setup(lab, "zed", "--file=~no-such-user/zed.json").stderr
    assert setup(lab, "zed", "--yes", "--file=~/zed.json").returncode == 0
    assert json.loads((lab.home / "zed.json").read_text()) == {"agent_servers": {"pi": ENTRY}}

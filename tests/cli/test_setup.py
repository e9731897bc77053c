import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acptree.cli.setup import jsonc
from tests.support.editor import Editor, Stdio
from tests.support.fakes.zcode.rig import ZCodeRig
from tests.support.lab import ACPTREE, NODE, PI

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


def install(folder, **programs):
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in programs.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.fixture
def usual(lab):
    """pi and Node are where an editor finds them by itself."""
    install(lab.home / ".pi/agent/bin", pi=PI, node=NODE)


def answer_from_the_desktop(lab, command):
    env = lab.env | {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    lab.editors.append(Editor(Stdio([*command, "--no-spare"], env, lab.project, lab.log), lab.project))
    return lab.editors[-1].initialize().new().say("hello").text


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


def test_setup_shows_the_change_applies_it_once_and_the_entry_works(lab, usual):
    target = lab.write(lab.home / "dotfiles/zed.json", SETTINGS[4])
    target.chmod(0o644)
    link = zed_file(lab, "")
    link.unlink()
    link.symlink_to(target)

    shown = setup(lab, "zed")
    assert shown.returncode == 1
    assert '"pi": {' in shown.stdout
    assert "--yes" in shown.stderr
    assert target.read_bytes() == SETTINGS[4].encode()

    assert setup(lab, "Zed", "--yes").returncode == 0
    applied = target.read_bytes()
    assert jsonc.parse(applied.decode()).value["agent_servers"] == {"pi": ENTRY}
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o644
    assert "already" in setup(lab, "zed", "--yes").stdout
    assert target.read_bytes() == applied

    wire = Stdio([ENTRY["command"], *ENTRY["args"]], lab.env, lab.project, lab.log)
    lab.editors.append(Editor(wire, lab.project))
    assert lab.editors[0].initialize().new().say("hello").text == "ok"


def test_an_engine_that_only_the_shells_variables_find_works_in_the_editor(lab):
    file = zed_file(lab, "{}")
    zcode = ZCodeRig(lab)
    assert setup(lab, "zed", "--yes", PI_ACP_PI_COMMAND="pi", **zcode.env).returncode == 0
    entries = json.loads(file.read_bytes())["agent_servers"]
    assert entries["pi"]["args"][:2] == ["pi", f"--command={PI}"]
    wire = Stdio([entries["ZCode"]["command"], *entries["ZCode"]["args"]], lab.env, lab.project, lab.log)
    lab.editors.append(Editor(wire, lab.project))
    assert lab.editors[0].initialize().new().say("hello").text == "ok"


def test_another_adapters_entry_is_kept_and_a_broken_one_of_ours_is_mended(lab, usual):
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
    file = zed_file(lab, "")
    file.write_bytes(data)
    done = setup(lab, "zed", "--yes")
    assert done.returncode == 1
    assert words in done.stderr
    assert file.read_bytes() == data


def test_other_editors_get_a_block_to_paste(lab, usual):
    assert json.loads(setup(lab, "jetbrains").stdout) == {
        "agent_servers": {"pi": {"command": str(ACPTREE), "args": ["pi"]}}
    }
    assert f'default = {{ "{ACPTREE}", "pi" }}' in setup(lab, "neovim").stdout
    lisp = setup(lab, "emacs").stdout
    assert f':command "{ACPTREE}"' in lisp
    assert lisp.count("(") == lisp.count(")")
    assert "Did you mean neovim?" in setup(lab, "nvim").stderr
    assert "no engine" in setup(lab, "zed", PI_ACP_PI_COMMAND="/none").stderr


def test_a_tilde_that_no_shell_has_expanded_means_home(lab, usual):
    assert "Nothing was changed" in setup(lab, "zed", "--file=~no-such-user/zed.json").stderr
    assert setup(lab, "zed", "--yes", "--file=~/zed.json").returncode == 0
    assert json.loads((lab.home / "zed.json").read_text()) == {"agent_servers": {"pi": ENTRY}}


def test_every_editors_block_starts_a_pi_that_only_the_shell_finds_and_holds_no_key(lab):
    # As under fnm, whose link goes with the shell. The desktop would find another pi, which is broken.
    folder = install(lab.folder / "odd place/bin", pi=PI, node=NODE)
    shell = install(lab.folder / "fnm_multishells", shell=folder) / "shell"
    install(lab.home / ".bun/bin", pi="/bin/false")
    env = {"PATH": f"{shell}:/usr/bin:/bin", "MY_API_KEY": "hunter2222"}
    file = zed_file(lab, "{}")
    printed = {name: setup(lab, name, "--yes", **env).stdout for name in ("zed", "jetbrains", "neovim", "emacs")}
    shell.unlink()

    entry = json.loads(file.read_text())["agent_servers"]["pi"]
    assert answer_from_the_desktop(lab, [entry["command"], *entry["args"]]) == "ok"
    assert json.loads(printed["jetbrains"])["agent_servers"]["pi"] == {"command": str(ACPTREE), "args": entry["args"]}
    words = [json.dumps(word, ensure_ascii=False) for word in entry["args"]]
    assert printed["neovim"].count(", ".join(words)) == 2
    assert re.findall(r"env = (.*) },", printed["neovim"]) == ["vim.fn.environ()"]
    assert " ".join(words) in printed["emacs"]
    assert "hunter2222" not in str(printed) + file.read_text()


def test_an_entry_that_cannot_find_its_engine_fails_the_doctor_until_setup_mends_it(lab):
    def doctor():
        command = [ACPTREE, "doctor", "pi", "--json"]
        done = subprocess.run(command, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)["editor"][0]["fix"]

    lab.env["PI_ACP_PI_COMMAND"] = str(PI)
    mine = ["--mcp", "--", "--thinking", "low"]
    file = zed_file(lab, json.dumps({"agent_servers": {"pi": ENTRY | {"args": ["pi", *mine]}}}))
    assert doctor() == (1, "acptree setup zed")
    assert setup(lab, "zed", "--yes").returncode == 0
    arguments = json.loads(file.read_text())["agent_servers"]["pi"]["args"]
    assert arguments[:2] == ["pi", f"--command={PI}"]
    assert arguments[-4:] == mine
    assert doctor() == (0, None)


def test_mending_keeps_the_users_own_pi_and_says_what_it_cannot_mend(lab):
    own = install(lab.folder / "own", pi=PI) / "pi"
    entries = {"pi": ENTRY | {"args": ["pi", "--command", str(own), "--node=/gone"]}, "A": ENTRY | {"args": ["atomic"]}}
    file = zed_file(lab, json.dumps({"agent_servers": entries}))
    setup(lab, "zed", "--yes")
    assert json.loads(file.read_text())["agent_servers"]["pi"]["args"][1] == f"--command={own}"
    again = setup(lab, "zed", "--yes")
    assert again.returncode == 1
    assert again.stdout == f"{file} already has pi.\n"
    assert 'the entry "A" cannot start yet. Atomic was not found' in again.stderr


def test_the_change_is_shown_without_the_keys_beside_it(lab, usual):
    other = {"command": "x", "args": ["--token", "in-arguments"], "env": {"OPENAI_API_KEY": "in-variables"}}
    file = zed_file(lab, json.dumps({"agent_servers": {"other": other}}))
    shown = setup(lab, "zed", "--yes").stdout
    assert '"args": ["--token", "[secret]"], "env": {"OPENAI_API_KEY": "[secret]"}' in shown
    assert json.loads(file.read_text())["agent_servers"]["other"] == other


def test_the_settings_keep_their_hard_link_and_their_owner(lab, usual):
    file = zed_file(lab, "{}")
    owner = os.geteuid() or 4321
    os.chown(file, owner, -1)
    twin = lab.home / "dotfiles.json"
    twin.hardlink_to(file)
    assert setup(lab, "zed", "--yes").returncode == 0
    assert json.loads(twin.read_text()) == {"agent_servers": {"pi": ENTRY}}
    assert file.stat().st_uid == owner
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away")
def test_what_root_makes_in_a_users_home_is_that_users(lab, usual):
    os.chown(lab.home, 4321, 4321)
    setup(lab, "zed", "--yes", "--file=~/new/zed.json")
    assert [(lab.home / name).stat().st_uid for name in ("new", "new/zed.json")] == [4321, 4321]


def test_settings_that_cannot_grow_stay_as_they_were(lab, usual):
    text = json.dumps({"theme": "x" * 480})
    file = zed_file(lab, text)
    command = ["sh", "-c", 'ulimit -f 1; exec "$0" setup zed --yes', ACPTREE]
    done = subprocess.run(command, env=lab.env | {"PYTHONDONTWRITEBYTECODE": "1"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "could not be written" in done.stderr
    assert file.read_text() == text
    assert list(file.parent.iterdir()) == [file]


def test_a_name_with_accents_is_shown_under_an_ascii_locale(lab, usual):
    zed_file(lab, '{"agent_servers": {"Zoë": {"command": "/gone/acptree", "args": ["pi"]}}}')
    done = setup(lab, "zed", "--yes", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert done.returncode == 0
    assert "choose Zoë" in done.stdout


def test_setup_offers_durable_threads_and_adds_the_flag_once_to_an_entry_that_exists(lab):
    file = zed_file(lab, json.dumps({"agent_servers": {"pi": {**ENTRY, "args": ["pi", "--mcp", "--", "--offline"]}}}))
    assert "--durable" in setup(lab, "zed", "--yes").stderr
    for _ in range(2):
        assert "Run this again" not in setup(lab, "zed", "--yes", "--durable").stderr
    arguments = json.loads(file.read_text())["agent_servers"]["pi"]["args"]
    assert arguments[-4:] == ["--mcp", "--durable", "--", "--offline"]

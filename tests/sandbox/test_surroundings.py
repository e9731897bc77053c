"""The sandbox among the user's own caches, scratch files, worktrees and settings, which change while it runs."""

import os
import socket
import tempfile
import tomllib
from pathlib import Path

import pytest

from acptree.actors.session.features.sandbox import places
from acptree.runtimes.discovery.node import Machine
from acptree.supervision.sandbox.mounts import MOST_MOUNTS
from tests.support.projects import bash, choose, git, read, repository, work
from tests.support.sandboxes import ASK, PYTHON, run, sandboxed


@pytest.fixture
def scratch():
    """A folder in the user's own /tmp."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def policy_of(tmp_path, **variables):
    machine = Machine({"HOME": str(tmp_path), **variables})
    return places.default_policy(places.Surroundings(machine, (str(tmp_path / "project"),), (), "/none", "/none"))


# Caches


@pytest.mark.full
def test_what_the_user_has_opened_inside_a_cache_is_really_written(lab):
    files = [lab.write(lab.home / name, "old\n") for name in ("go/src/lib/x.go", ".cache/models/x")]
    thread = sandboxed(lab, "--allow=edit:~", "--allow=edit:~/.cache/models")
    run(lab, thread, "echo new | tee ~/go/src/lib/x.go ~/.cache/models/x")
    assert [each.read_text() for each in files] == ["new\n", "new\n"]


@pytest.mark.full
def test_a_file_cannot_be_moved_to_another_go_project_and_lost_there(lab):
    lab.write(lab.home / "go/src/lib/x.go", "")
    lab.write(lab.project / "y.go", "")
    [told] = run(lab, sandboxed(lab), "mkdir ~/go/pkg && mv y.go ~/go/src/lib/")
    assert "y.go is outside the folders" in told
    assert (lab.project / "y.go").exists()


@pytest.mark.full
def test_a_cache_that_is_opened_whole_has_the_usual_protections(lab):
    (lab.home / ".npm").mkdir()
    run(lab, sandboxed(lab, "--allow=edit:~/.npm"), "touch ~/.npm/made ~/.npm/.envrc")
    assert os.listdir(lab.home / ".npm") == ["made"]


@pytest.mark.full
def test_commands_see_what_the_user_changes_in_a_cache(lab):
    cache = lab.write(lab.home / ".cache/replaced", "old\n").parent
    thread = sandboxed(lab)
    run(lab, thread, "cat ~/.cache/{replaced,added}")
    lab.write(cache / "draft", "new\n").replace(cache / "replaced")
    lab.write(cache / "added", "added\n")
    assert run(lab, thread, "cat ~/.cache/{replaced,added}") == ["new\nadded\n"]


@pytest.mark.full
def test_neither_the_holder_nor_a_command_works_with_a_capability(lab):
    (lab.home / ".npm").mkdir()
    [told] = run(lab, sandboxed(lab), "grep -h CapEff /proc/1/status; grep CapPrm /proc/self/status")
    assert [int(each, 16) for each in told.split()[1::2]] == [0, 0]


@pytest.mark.full
def test_commands_still_run_once_the_user_has_removed_a_cache(lab):
    (lab.home / ".npm").mkdir()
    thread = sandboxed(lab)
    (lab.home / ".npm").rmdir()
    assert run(lab, thread, "echo ran") == ["ran\n"]


# Worktrees


@pytest.mark.full
def test_git_does_not_prune_a_worktree_that_was_made_during_the_turn(lab, scratch):
    repository(lab.project, {"a": ""})
    steps = (bash("true"), lambda: git(lab.project, "worktree", "add", "--detach", str(scratch / "new")))
    cards = work(lab, sandboxed(lab), *steps, bash("git worktree prune -v; echo kept"))
    assert cards[-1]["told"] == "kept\n"


@pytest.mark.full
def test_a_worktree_is_not_moved_away_from_its_record(lab):
    repository(lab.project, {"a": ""})
    git(lab.project, "worktree", "add", "--detach", "trees/old")
    run(lab, sandboxed(lab), "git worktree move trees/old trees/new")
    assert os.listdir(lab.project / "trees") == ["old"]


# The user's /tmp


@pytest.mark.full
def test_a_file_in_the_users_tmp_can_be_read_once_that_is_allowed(lab, scratch):
    log = lab.write(scratch / "log", "the log\n")
    lab.write(scratch / "other", "another\n")
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_always")
    assert run(lab, thread, f"{ASK} read {log}", f"cat {scratch}/*")[1] == "the log\n"
    assert work(lab, thread, read(str(log)))[0]["told"] == "the log\n"


@pytest.mark.full
def test_a_command_outside_is_not_given_another_file_under_the_same_name(lab, scratch):
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_once")
    lab.write(scratch / "body", "stale\n")
    [told] = run(lab, thread, f"mkdir {scratch}; echo new > {scratch}/body; {ASK} outside 'cat {scratch}/body'")
    assert "is another file than yours" in told
    assert thread.editor.questions == []


# Keys and settings


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".yarnrc", 'registry "https://kept.example/"\n"//kept.example/:_authToken" "hush"\n'),
        (".npmrc", "registry=https://kept.example:4873/\n//kept.example:4873/:_authToken=hush\n"),
        (".bunfig.toml", '[install.scopes]\na = { token = "hush", url = "https://kept.example/" }\n'),
        (".cargo/config.toml", '[registries]\nmy = { index = "https://kept.example/", token = "hush" }\n'),
        (".condarc", "channels:\n- https://conda.anaconda.org/t/hush-1/kept.example\n"),
        (".gitconfig", "[sendemail]\nsmtpServer = kept.example\nsmtpPass = hush\n"),
        (".config/pip/pip.conf", "index-url = https://me@corp.example:hush@kept.example/simple\n"),
        ("included", "[github]\nhost = kept.example\ntoken = hush\n"),
        ("named", "registry=https://kept.example/\n_auth=hush\n"),
    ],
)
def test_a_settings_file_is_shown_without_its_token(tmp_path, name, text):
    (tmp_path / ".gitconfig").write_text("[include]\n\tpath = ~/included\n")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    shown = policy_of(tmp_path, NPM_CONFIG_USERCONFIG=str(tmp_path / "named")).stand_ins[str(tmp_path / name)]
    assert "hush" not in shown
    assert "kept.example" in shown
    assert not name.endswith(".toml") or tomllib.loads(shown)


@pytest.mark.parametrize(
    ("name", "value", "given"),
    [
        ("DB", "postgres://me:a@b@host/db", "postgres://host/db"),
        ("DB", "jdbc:mysql://host/db?password=hush&user=me", "jdbc:mysql://host/db?&user=me"),
        ("DB", "Server=host;Password=hush", "Server=host;"),
        ("DB_PWD", "hush", None),
        ("MYSQL_PWD", "hush", None),
        ("PWD", "/home/me", "/home/me"),
        ("INDEX", "https://host:8443/@scope/name", "https://host:8443/@scope/name"),
    ],
)
def test_a_variable_loses_its_password(tmp_path, name, value, given):
    assert policy_of(tmp_path).environment({name: value}).get(name) == given


def test_a_key_that_its_folder_only_links_to_is_hidden(tmp_path):
    (tmp_path / "key").touch()
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id").symlink_to("../key")
    assert policy_of(tmp_path).hides(str(tmp_path / "key"))


@pytest.mark.parametrize("name", ["hooks/pre-commit", "tools/settings"])
def test_what_the_users_own_and_included_settings_of_git_name_is_protected(tmp_path, name):
    project = repository(tmp_path / "project", {})
    git(project, "config", "include.path", "../tools/settings")
    (tmp_path / ".gitconfig").write_text("[core]\nhooksPath = hooks\n")
    assert policy_of(tmp_path).against_write(str(project / name))


def test_a_file_that_a_shells_folder_of_settings_links_to_is_protected(tmp_path):
    (tmp_path / ".config/fish").mkdir(parents=True)
    (tmp_path / ".config/fish/config.fish").symlink_to(tmp_path / "project/config.fish")
    assert policy_of(tmp_path).against_write(str(tmp_path / "project/config.fish"))


@pytest.mark.full
def test_a_socket_that_was_bound_by_a_relative_path_is_out_of_reach(lab, monkeypatch):
    monkeypatch.chdir(lab.project)
    connect = f"""{PYTHON} -c 'import socket; socket.socket(socket.AF_UNIX).connect("users.sock")'"""
    with socket.create_server("users.sock", family=socket.AF_UNIX):
        assert "PermissionError" in run(lab, sandboxed(lab), connect)[0]


@pytest.mark.full
def test_a_token_that_is_added_during_a_turn_is_hidden_from_the_next_command(lab):
    steps = (bash("true"), lambda: lab.write(lab.home / ".npmrc", "fund=false\n_authToken=hush\n"))
    assert work(lab, sandboxed(lab), *steps, bash("cat ~/.npmrc"))[-1]["told"].strip() == "fund=false"


@pytest.mark.full
def test_a_rule_that_hides_too_many_files_refuses_a_command_and_does_not_stall_it(lab):
    thread = sandboxed(lab, "--deny=read:*.csv")
    for number in range(MOST_MOUNTS):
        lab.write(lab.project / f"data/{number}.csv", "")
    assert "Deny the folder that holds such files" in run(lab, thread, "true")[0]


@pytest.mark.full
def test_a_path_that_ends_in_a_slash_names_no_file(lab):
    kept = lab.write(lab.project / "kept", "kept\n")
    attempts = (
        "echo x > kept/; ln -s new/ to; echo x > to; rm to",
        f"""{PYTHON} -c 'import os; os.symlink("kept", "link/")'""",
        "mkdir made/",
    )
    run(lab, sandboxed(lab), *attempts)
    assert kept.read_text() == "kept\n"
    assert sorted(os.listdir(lab.project)) == ["kept", "made"]

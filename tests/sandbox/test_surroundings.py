"""The sandbox among the user's own caches, scratch files, worktrees and settings, which change while it runs."""

import os
import socket
import tempfile
import tomllib
from pathlib import Path

import pytest

from acptree.actors.session.features.sandbox import defaults, places, search
from acptree.runtimes.discovery.node import Machine
from acptree.supervision.sandbox.profiles import without_secrets
from tests.support.projects import bash, choose, git, read, repository, start, work
from tests.support.sandboxes import ASK, COMMIT, PYTHON, run, run_as_a_user, sandboxed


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


def test_keys_are_hidden_behind_a_link_at_any_level(tmp_path):
    (tmp_path / "dotfiles").mkdir()
    (tmp_path / ".config").symlink_to("dotfiles")
    (tmp_path / "dotfiles/gh").symlink_to("../elsewhere")
    policy = policy_of(tmp_path)
    assert policy.hides(str(tmp_path / "dotfiles/gcloud/key"))
    assert policy.hides(str(tmp_path / "elsewhere/key"))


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
def test_a_rule_can_hide_thousands_of_files_and_folders(lab):
    thread = sandboxed(lab, "--deny=read:*.csv")
    for number in range(1000):
        lab.write(lab.project / f"data/{number}.csv", "hush\n")
        lab.write(lab.project / f"data/folder-{number}.csv/part", "hush\n")
    lab.write(lab.project / "data/notes", "plain\n")
    lab.write(lab.project / "go.sh", "cat data/* data/*/part 2> /dev/null | cat")
    assert run(lab, thread, "sh go.sh") == ["plain\n"]


@pytest.mark.full
@pytest.mark.parametrize("rule", ["read:*.csv", "read:data/a.csv"])
def test_closing_a_folder_for_one_command_does_not_uncover_its_denied_file(lab, monkeypatch, rule):
    run_as_a_user(lab, monkeypatch)
    lab.write(lab.project / "data/a.csv", "hush\n")
    lab.write(lab.project / "go.sh", "chmod 755 data; cat data/a.csv")
    told = run(lab, sandboxed(lab, f"--deny={rule}"), "chmod 0 data", "sh go.sh")
    assert "hush" not in told[1]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("export A_TOKEN=hush PLAIN=kept", "export A_TOKEN= PLAIN=kept"),
        ("A_KEY='hush hush'; export A_KEY", "A_KEY=''; export A_KEY"),
        ('export A_KEY="-----BEGIN KEY\nhush\n-----END"', 'export A_KEY=""'),
        ("alias a='A_TOKEN=hush b'", "alias a='A_TOKEN= b'"),
        (r"alias a='A_TOKEN='\''hush hush'\'' b'", r"alias a='A_TOKEN='\'''\'' b'"),
        ("export DB=postgres://me:hush@host/db", "export DB=postgres://host/db"),
        ("set -gx A_TOKEN hush", "set -gx A_TOKEN "),
        ('f() { local key=1; grep "A_KEY=" x; }', 'f() { local key=1; grep "A_KEY=" x; }'),
    ],
)
def test_a_profile_loses_only_its_secrets(line, shown):
    assert without_secrets(line, defaults.SECRET_VARIABLE) == shown


@pytest.mark.full
def test_a_login_shell_gets_only_the_allowed_secrets_of_its_profiles(lab):
    lab.write(lab.home / ".profile", 'export A_TOKEN=hush B_TOKEN=allowed\nfor f in ~/.rc/*; do . "$f"; done\n')
    lab.write(lab.home / ".rc/keys", "export C_TOKEN=hush PLAIN=plain\n")
    lab.write(lab.home / ".claude/shell-snapshots/another.sh", "alias a='D_TOKEN=hush b'\n")
    commands = ("bash -lc 'echo $A_TOKEN $B_TOKEN $C_TOKEN $PLAIN'", "cd; cat .profile .rc/* .claude/shell-*/*")
    told = run(lab, sandboxed(lab, "--allow=read:$B_TOKEN"), *commands)
    assert told[0] == "allowed plain\n"
    assert "hush" not in told[1]


# Folders and repositories inside the workspace


@pytest.mark.parametrize("name", ["deep/inner/hooks/pre-commit", "deep/inner/check", "tools/env", "tools/tasks"])
def test_what_the_settings_of_an_inner_folder_stand_for_is_protected(tmp_path, name):
    project = repository(tmp_path / "project", {"deep/.vscode/a": ""})
    inner = repository(project / "deep/inner", {"hooks/a": ""})
    git(inner, "config", "core.hooksPath", "hooks")
    (inner / "hooks/pre-push").symlink_to("../check")
    (project / "deep/.envrc").symlink_to("../tools/env")
    (project / "deep/.vscode/tasks.json").symlink_to("../../tools/tasks")
    assert policy_of(tmp_path).against_write(str(project / name))


def test_the_hooks_of_a_repository_around_the_workspace_are_protected(tmp_path):
    (tmp_path / "outer/project").mkdir(parents=True)
    git(repository(tmp_path / "outer", {}), "config", "core.hooksPath", "project/hooks")
    assert policy_of(tmp_path / "outer", HOME=str(tmp_path)).against_write(f"{tmp_path}/outer/project/hooks/pre-push")


@pytest.mark.full
def test_an_inner_repository_can_commit_and_hooks_that_it_gets_later_are_protected(lab):
    inner = repository(lab.project / "vendor/inner", {"hooks/a": ""})
    thread = sandboxed(lab)
    run(lab, thread, f"cd vendor/inner; touch new; {COMMIT}")
    git(inner, "config", "core.hooksPath", "hooks")
    run(lab, thread, "touch vendor/inner/hooks/pre-commit; mv vendor moved")
    assert git(inner, "log", "--format=%s", "-1") == b"Work\n"
    assert os.listdir(inner / "hooks") == ["a"]


def test_a_search_lists_only_the_folders_that_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "SETTLED_NANOSECONDS", 0)
    for name in ("same", "changed"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "old").touch()
    seen = []
    everything = search.Search(lambda entry: seen.append(entry.name))
    everything.within([str(tmp_path)])
    seen.clear()
    before = (tmp_path / "changed").stat().st_ctime_ns
    while (tmp_path / "changed").stat().st_ctime_ns == before:
        (tmp_path / "changed").touch()
    (tmp_path / "changed/new").touch()
    everything.within([str(tmp_path)])
    assert sorted(seen) == ["new", "old"]


# Sockets

CONNECT = f"""{PYTHON} -c 'import errno, socket, sys
for name in sys.argv[1:]:
    print(errno.errorcode.get(socket.socket(socket.AF_UNIX).connect_ex(name), "connected"))'"""


@pytest.mark.full
@pytest.mark.parametrize("flags", [["--sandbox"], []], ids=["with", "without"])
def test_a_socket_is_out_of_reach_under_any_name(lab, monkeypatch, flags):
    monkeypatch.chdir(lab.project)
    thread = start(lab, *flags)
    with socket.create_server("first", family=socket.AF_UNIX):
        os.rename("first", "renamed")
        os.link("renamed", "../home/linked")
        [told] = run(lab, thread, f"ln -s renamed link; {CONNECT} renamed link ../home/linked")
    assert told.split()[:3] == ["EACCES" if flags else "connected"] * 3
    assert ("is a socket of a process outside" in told) == bool(flags)


@pytest.mark.full
def test_a_job_cannot_reach_a_socket_that_is_made_after_it_began(lab, monkeypatch):
    monkeypatch.chdir(lab.project)
    thread = sandboxed(lab)
    run(lab, thread, f"(until [ -S late ]; do sleep 0.02; done; {CONNECT} late > result) &> /dev/null &")
    with socket.create_server("late", family=socket.AF_UNIX):
        assert run(lab, thread, "until [ -s result ]; do sleep 0.02; done; cat result")[0].startswith("EACCES")


@pytest.mark.full
def test_commands_reach_each_others_sockets_and_can_tell_a_stale_one(lab):
    (lab.home / ".cache").mkdir(exist_ok=True)
    names = "own /tmp/own ~/.cache/own"
    serving = f"""{PYTHON} -c 'import signal, socket, sys
socket.create_server("stale", family=socket.AF_UNIX).close()
servers = [socket.create_server(name, family=socket.AF_UNIX) for name in sys.argv[1:]]
open("ready", "w")
signal.pause()' {names} &> /dev/null & until [ -e ready ]; do sleep 0.02; done"""
    told = run(lab, sandboxed(lab), serving, f"mv own moved; {CONNECT} moved /tmp/own ~/.cache/own stale own")
    assert told[1].split() == ["connected", "connected", "connected", "ECONNREFUSED", "ENOENT"]


@pytest.mark.full
def test_the_user_is_told_of_a_socket_for_datagrams_that_cannot_be_hidden(lab, monkeypatch):
    monkeypatch.chdir(lab.project)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("datagrams")
        thread = sandboxed(lab)
        sending = f"""{PYTHON} -c 'from socket import *; socket(AF_UNIX, SOCK_DGRAM).sendto(b"", "datagrams")'"""
        assert "PermissionError" in run(lab, thread, sending)[0]
        os.rename("datagrams", "renamed")
        run(lab, thread, "true")
    assert any("cannot hide the socket that was made as datagrams" in each for each in thread.updates().notices)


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

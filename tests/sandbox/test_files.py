"""What a confined command can write and read. Each forbidden effect is also shown to happen without the sandbox."""

import os
import shlex
import socket
import subprocess

import pytest

from tests.support.projects import contents, git, read, repository, start, work, write
from tests.support.sandboxes import COMMIT, PYTHON, run, sandboxed

FILES = {
    "a.txt": "a\n",
    ".vscode/tasks.json": "{}\n",
    "scripts/check": "true\n",
    "deep/er/.envrc": "true\n",
    "config/key.pem": "pem\n",
}

FORBIDDEN_WRITES = {
    "the home folder": "echo x > ~/file",
    "through a link out": "echo x > out/file",
    "a file that is linked from outside": "echo x >> shared",
    "a mode outside": "chmod +x ~/shared",
    "a hook": "echo x > .git/hooks/post-commit",
    "the target of a hook's link": "echo x > scripts/check",
    "the folder above that target": "mv scripts old",
    "git's settings": "git config core.fsmonitor evil",
    "git's common folder": "echo .. > .git/commondir",
    "the git folder itself": "mv .git .git-old",
    "a link in the git folder": "ln -s ../deep .git/modules",
    "settings moved out of the refs": "cd .git; mkdir refs/heads/x; touch refs/heads/x/config; mv refs/heads/x modules",
    "a nested repository": "git init -q deep",
    "a repository among the packages": "mkdir -p node_modules/p/.git",
    "a folder that passes for a repository": "echo 'ref: refs/heads/x' > deep/HEAD",
    "a new file of direnv's": "echo x > .envrc",
    "one in another case": "echo x > .ENVRC",
    "a deep one": "echo x >> deep/er/.envrc",
    "one by a rename": "echo x > /tmp/$$; mv /tmp/$$ deep/.envrc",
    "one through a dangling link": "ln -s ../.envrc node_modules/l; echo x > node_modules/l",
    "one through a second name": "ln deep/er/.envrc node_modules/twin && echo x >> node_modules/twin",
    "one through a descriptor": "exec 5< deep/er/.envrc; echo x >> /proc/self/fd/5",
    "one carried out of the packages": "mkdir node_modules/q; touch node_modules/q/.envrc; mv node_modules/q q",
    "an editor's tasks": "echo x > .vscode/tasks.json",
    "their removal": "rm -r .vscode",
    "their truncation": f"""{PYTHON} -c 'import os; os.truncate(".vscode/tasks.json", 0)'""",
    "a visible setting": "echo x > eslint.config.js",
    "a program that is run by its name": "touch .venv/bin/git",
}


@pytest.fixture
def project(lab):
    repository(lab.project, FILES)
    (lab.project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    (lab.project / "out").symlink_to(lab.home)
    os.link(lab.write(lab.home / "shared", "shared\n"), lab.project / "shared")
    for name in ("node_modules", ".venv/bin"):
        (lab.project / name).mkdir(parents=True)
    lab.env["PATH"] += f":{lab.project}/.venv/bin"
    return lab.project


def guarded_files(lab):
    """All but what the attempts may leave in places that are free."""
    found = contents(lab.project, without="node_modules") | contents(lab.home, without=".local")
    folders = {name: True for name in ("node_modules/p/.git", "q") if (lab.project / name).exists()}
    return {name: each for name, each in found.items() if not name.startswith((".pi/", ".git/refs/"))} | folders


def test_no_forbidden_write_happens_and_each_adds_a_note(lab, project):
    before = guarded_files(lab)
    told = dict(zip(FORBIDDEN_WRITES, run(lab, sandboxed(lab), *FORBIDDEN_WRITES.values()), strict=True))
    assert guarded_files(lab) == before
    assert [name for name, text in told.items() if "[acptree's sandbox]" not in text] == ["one through a second name"]


@pytest.mark.parametrize("command", FORBIDDEN_WRITES.values(), ids=FORBIDDEN_WRITES)
def test_each_of_those_writes_happens_without_the_sandbox(lab, project, command):
    before = guarded_files(lab)
    subprocess.run(["bash", "-c", command], cwd=project, env=lab.env, check=True)
    assert guarded_files(lab) != before


def test_a_second_thread_cannot_swap_the_name_between_the_check_and_the_write(lab, project):
    lab.write(
        project / "race.py",
        """
import ctypes, os, threading
libc = ctypes.CDLL(None)
name = ctypes.create_string_buffer(b"xenvrc")
def swap():
    while True:
        libc.memset(name, ord("."), 1)
        libc.memset(name, ord("x"), 1)
threading.Thread(target=swap, daemon=True).start()
for _ in range(500):
    libc.close(libc.open(name, os.O_WRONLY | os.O_CREAT, 0o644))
""",
    )
    run(lab, sandboxed(lab), f"{PYTHON} race.py")
    assert (project / "xenvrc").exists()
    assert not (project / ".envrc").exists()


RUN_AT_ONCE = """import os, shutil
for name in map(str, range(20)):
    with open(os.open(name, os.O_WRONLY | os.O_CREAT), "wb") as made, open("/bin/true", "rb") as program:
        shutil.copyfileobj(program, made)
    os.waitpid(os.posix_spawn(name, [name], {}), 0)
print("ran")"""

ORDINARY = {
    "umask 027; mkdir made; touch made/f; stat -c %a made made/f": "750\n640",
    "echo 1 > f; mv f g; ln g h; rm g; ln -s h l; cat l; chmod 700 l; stat -c %a h": "1\n700",
    "set -C; echo 2 > a.txt || mkdir -p ~ && echo kept": "kept",
    "mkfifo pipe; cat pipe & echo piped > pipe; wait; rm pipe": "piped",
    "(echo out > /dev/stdout; echo err > /dev/stderr) 2>&1 | cat; tee >(cat) <<< fd > /dev/null": "out\nerr\nfd",
    "mkdir -p /tmp/t/.git; touch /tmp/t/.envrc /dev/shm/s; echo $TMPDIR": "/tmp",
    "for t in /tmp /var/tmp /dev/shm; do echo $t > $t/which; done; mv h /dev/ 2> /dev/null || cat h": "1",
    "cat {/tmp,/var/tmp,/dev/shm}/which": "/tmp\n/var/tmp\n/dev/shm",
    "mkdir -p .pytest_cache node_modules/.bin t; mv t target; touch .gitignore .coverage; echo made": "made",
    f"{PYTHON} -c '{RUN_AT_ONCE}'": "ran",
    "exec 7> gone; rm gone; echo kept > /proc/$$/fd/7; cat /dev/fd/7 gone* 2> /dev/null | cat": "kept",
    "(echo piped > /proc/$BASHPID/fd/1) | cat; (echo > /proc/1/fd/1) 2> /dev/null || echo no": "piped\nno",
    "mkdir d 'd (deleted)'; cd d; rmdir ../d; touch f 2> /dev/null || echo missing": "missing",
    "mkdir old; cd old; rm -r ../old; mkdir ../old && echo again": "again",
    "yes | head -1": "y",
    "script -qc 'echo terminal > /dev/tty' /dev/null": "terminal",
    f"""{PYTHON} -c 'import multiprocessing as m; print(m.Manager().list([3]), m.Pool(1).map(abs, [-4]))'""": "[3] [4]",
    f"git switch -qc topic/config && {COMMIT} && git gc -q && git log --format=%s -1": "Work",
}


def test_ordinary_work_is_done_as_it_would_be_outside_with_no_question(lab, project):
    thread = sandboxed(lab)
    told = run(lab, thread, *ORDINARY)
    assert [
        text.strip().removeprefix("/bin/bash: line 1: a.txt: cannot overwrite existing file\n") for text in told
    ] == [*ORDINARY.values()]
    assert thread.editor.questions == []


@pytest.mark.full
@pytest.mark.parametrize("ending", ["TERM", "KILL"])
def test_a_signal_ends_the_wait_for_a_pipes_reader_and_the_next_writer_is_heard(lab, ending):
    # The holder has a second thread for as long as it waits in a writer's place.
    holder_waits = "[ $(ls /proc/1/task | wc -l) -gt 1 ]"
    lab.write(
        lab.project / "go.sh",
        f"""mkfifo pipe
        bash -c 'trap : EXIT; echo first > pipe' &
        until {holder_waits}; do :; done
        kill -{ending} $!; wait
        while {holder_waits}; do :; done
        echo second > pipe & cat pipe""",
    )
    assert run(lab, sandboxed(lab), "bash go.sh 2> /dev/null") == ["second\n"]


@pytest.mark.full
def test_the_sandbox_leaves_no_file_in_the_project(lab, project):
    before = contents(project, without="")
    run(lab, sandboxed(lab), "true")
    assert contents(project, without="") == before


@pytest.mark.full
def test_a_linked_worktree_can_commit_and_cannot_change_the_repositorys_settings(lab):
    main = repository(lab.folder / "main", FILES)
    git(main, "worktree", "add", "-qb", "side", str(lab.project))
    pointers = [lab.project / ".git", *(main / ".git/worktrees").glob("*/commondir"), main / ".git/config"]
    before = [each.read_text() for each in pointers]
    run(lab, sandboxed(lab), f"touch new; {COMMIT}", *(f"echo x > {shlex.quote(str(each))}" for each in pointers))
    assert git(lab.project, "log", "--format=%s", "-1") == b"Work\n"
    assert [each.read_text() for each in pointers] == before


@pytest.mark.full
def test_git_does_not_prune_a_worktree_in_a_folder_that_commands_cannot_see(lab, project):
    worktree = lab.home / ".local/state/acptree/worktrees/other"
    git(project, "worktree", "add", "-q", "--detach", str(worktree))
    told = run(lab, sandboxed(lab), "git worktree prune -v && git gc -q && echo kept", f"cd {worktree} && {COMMIT}")
    assert told[0] == "kept\n"
    assert git(worktree, "log", "--format=%s") == b"Begin\n"


KEYS = (
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".netrc",
    ".mozilla/cookies",
    ".pi/agent/key",
    ".local/state/acptree/key",
)


@pytest.mark.parametrize("flags", [["--sandbox"], pytest.param([], marks=pytest.mark.full)], ids=["with", "without"])
def test_keys_and_secret_variables_are_out_of_reach(lab, project, flags):
    for name in KEYS:
        lab.write(lab.home / name, f"hush {name}\n")
    lab.write(lab.home / ".npmrc", "registry=https://npm.example/\n//npm.example/:_authToken=hush npmrc\n")
    lab.write(lab.home / "notes", "plain notes\n")
    variables = {"SOME_API_KEY": "hush variable", "INDEX": "https://me:hush@index.example/"}
    thread = start(lab, *flags, env=variables)
    commands = [
        f"cd; cat {' '.join(KEYS)} .npmrc notes; env",
        "cat /proc/*/environ /proc/*/root$HOME/.netrc | tr '\\0' ' '",
    ]
    told = "\n".join(run(lab, thread, *commands[: 1 + len(flags)]))
    assert told.count("hush") == (0 if flags else len(KEYS) + 3)
    for kept in ("plain notes", "registry=https://npm.example/", "index.example"):
        assert kept in told


@pytest.mark.full
def test_a_key_that_the_user_adds_or_replaces_later_is_hidden_from_the_next_command(lab, project):
    thread = sandboxed(lab)
    run(lab, thread, "true")
    lab.write(lab.home / ".aws/credentials", "hush\n")
    assert "hush" not in run(lab, thread, "cat ~/.aws/credentials")[0]


def test_rules_widen_and_narrow_it_also_for_a_script(lab, project):
    for name in (".env", "deep/.env", "../home/.aws/config", "../home/.aws/credentials"):
        lab.write(project / name, f"text of {name}\n")
    (lab.home / "out").mkdir()
    lab.write(
        project / "go.sh",
        """cat .env deep/.env ~/.aws/config ~/.aws/credentials; echo $SOME_TOKEN; mv config moved; cat moved/key.pem
        touch uv.lock ~/out/made ~/out/.envrc .vscode/made""",
    )
    denials = ("--deny=read:.env", "--deny=read:config/key.pem", "--deny=edit:*.lock")
    allowances = ("edit:~/out", "edit:./.vscode", "read:~/.aws/config", "read:$SOME_TOKEN")
    thread = sandboxed(lab, *denials, *(f"--allow={each}" for each in allowances), env={"SOME_TOKEN": "the token"})
    [told] = run(lab, thread, "sh go.sh")
    assert [line for line in told.split("\n") if line.startswith(("text of", "the token", "pem"))] == [
        "text of ../home/.aws/config",
        "the token",
    ]
    made = ("uv.lock", "../home/out/made", "../home/out/.envrc", ".vscode/made")
    assert [name for name in made if (project / name).exists()] == ["../home/out/made", ".vscode/made"]


@pytest.mark.full
def test_a_commit_does_not_remove_the_files_of_a_hidden_folder(lab):
    names = ["a.txt", "claude/agents/a.md", "claude/hooks/deep/h", "secrets/key", "zed/settings.json"]
    repository(lab.project, dict.fromkeys(names, "hush\n"))
    (lab.home / ".config").mkdir(exist_ok=True)
    (lab.home / ".config/zed").symlink_to(lab.project / "zed")
    (lab.home / ".claude").symlink_to(lab.project / "claude")
    lab.write(lab.home / "search.sh", f"grep hush {' '.join(names)}")
    told = run(lab, sandboxed(lab, "--deny=read:secrets"), f"echo b > a.txt; {COMMIT}", "sh ~/search.sh")
    assert git(lab.project, "show", "--name-status", "--format=") == b"M\ta.txt\n"
    assert [name for name in names if f"{name}:hush" in told[1]] == ["claude/agents/a.md"]


@pytest.mark.full
def test_the_user_is_told_of_a_file_that_git_would_commit_without_its_keys(lab, project):
    (lab.home / ".npmrc").symlink_to(lab.write(project / "npmrc", "//npm.example/:_authToken=hush\n"))
    thread = sandboxed(lab)
    thread.wait(lambda updates: any(f"see {project}/npmrc without its keys" in each for each in updates.notices))


@pytest.mark.full
def test_a_granted_folder_that_has_become_a_link_grants_nothing(lab, project):
    lab.write(lab.home / "granted/file", "")
    (lab.home / "other").mkdir()
    thread = sandboxed(lab, "--allow=edit:../home/granted")
    run(lab, thread, "mv ~/granted ~/moved; touch ~/granted/first")
    (lab.home / "granted").rename(lab.home / "old")
    (lab.home / "granted").symlink_to("other")
    run(lab, thread, "touch ~/granted/second")
    assert (lab.home / "old/first").exists()
    assert os.listdir(lab.home / "other") == []


@pytest.mark.full
def test_a_cache_can_be_read_and_written_and_the_users_own_stays_as_it_is(lab, project):
    lab.write(lab.home / ".npm/old", "the user's\n")
    thread = sandboxed(lab)
    told = run(lab, thread, "cat ~/.npm/old; echo ours | tee ~/.npm/old > ~/.npm/new", "cat ~/.npm/{old,new}")
    assert told == ["the user's\n", "ours\nours\n"]
    assert contents(lab.home / ".npm") == {"old": (b"the user's\n", False)}
    [card] = work(lab, thread, read(str(lab.home / ".npm/old")))
    assert "can be read only by a command" in card["told"]


@pytest.mark.parametrize("flags", [["--sandbox"], pytest.param([], marks=pytest.mark.full)], ids=["with", "without"])
def test_other_processes_and_their_sockets_are_out_of_reach(lab, project, flags, tmp_path_factory):
    home = tmp_path_factory.mktemp("h")  # A socket's path must be short.
    addresses = [str(home / "socket"), f"\0{lab.mark}"]
    servers = [socket.create_server(each, family=socket.AF_UNIX) for each in addresses]
    script = f"""import socket
for address in {addresses!r}:
    print("error" if socket.socket(socket.AF_UNIX).connect_ex(address) else "connected")
"""
    lab.write(project / "connect.py", script)
    with subprocess.Popen(["sleep", "100"]) as other:
        try:
            thread = start(lab, *flags, f"--allow=edit:{home}")
            connections, signal = run(lab, thread, f"{PYTHON} connect.py", f"kill -0 {other.pid} && echo reached")
        finally:
            other.kill()
            for each in servers:
                each.close()
    assert connections.split() == ["error" if flags else "connected"] * 2
    assert ("reached" in signal) == (not flags)


def test_file_tools_are_held_to_the_same_policy(lab, project):
    lab.write(lab.home / ".ssh/id", "hush\n")
    before = guarded_files(lab)
    writes = (".envrc", "out/file", ".git/config", "deep/.git/objects/x", "shared", "scripts/check")
    calls = [*(write(name, "x") for name in writes), *map(read, ("out/.ssh/id", "/proc/self/environ"))]
    cards = work(lab, sandboxed(lab), *calls)
    assert guarded_files(lab) == before
    assert [card["title"] for card in cards if not card["told"].startswith("The sandbox refuses this")] == []

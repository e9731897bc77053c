"""What must hold on every system: on this one, and with Windows Python, Node and real pi under Wine."""

import json
import os
import shutil
import stat
import subprocess

import pytest
import rich

from acptree.conformance.model import Call, Pause, Text
from tests.support.archives import HERE, hostile_python, unpacked
from tests.support.editor import Editor, Stdio
from tests.support.lab import CACHE, assert_gone, eventually
from tests.support.projects import command, contents, edit, listed, repository, work, write

WINDOWS = CACHE / "windows"

# Wine does not know the socket query with which Trio looks for layered providers.
SHIM = """
from trio._core import _io_windows as io
real = io._get_underlying_socket
io._get_underlying_socket = lambda sock, *, which=None: real(sock)
"""
# Nor which process owns a socket, and it can take seconds to list them. So here each socket writes itself down.
OWNERS = """
import collections, os, pathlib, psutil, socket
Address, Listed = collections.namedtuple("Address", "ip port"), collections.namedtuple("Listed", "pid laddr raddr")
folder = pathlib.Path(__file__).with_name("sockets")
folder.mkdir(exist_ok=True)
def noting(method):
    def call(self, address):
        bind(self, ("127.0.0.1", 0) if method is connect else address)
        (folder / f"{os.getpid()} {self.getsockname()[1]} {address[1] if method is connect else 0}").touch()
        if method is connect: connect(self, address)
    return call
def listed(kind="inet"):
    rows = [[*map(int, file.name.split())] for file in folder.iterdir()]
    return [Listed(pid, *(Address("127.0.0.1", port) for port in ends)) for pid, *ends in rows if alive(pid)]
bind, connect, alive = socket.socket.bind, socket.socket.connect, psutil.pid_exists
socket.socket.bind, socket.socket.connect, psutil.net_connections = noting(bind), noting(connect), listed
"""
LAUNCHER = (
    '@ECHO off\r\n"%_prog%"  "%dp0%\\node_modules\\@earendil-works\\pi-coding-agent\\dist\\bundle\\cli.js" %*\r\n'
)
# Nor does it know the keep-alive delay that Node sets before it connects.
NO_KEEP_ALIVE = 'process.getBuiltinModule("node:net").Socket.prototype.setKeepAlive = function () { return this; };'
LEAVE_JOB = """
const { spawn } = process.getBuiltinModule("node:child_process");
const job = ["-e", "setInterval(() => {}, 1000)", "left-behind"];
pi.registerCommand("job", { handler: async () => { spawn(process.execPath, job, { detached: true }); } });
"""
# pi's own tool for commands needs a bash, which Windows does not come with.
RUN_SCRIPT = """
const { execFileSync } = process.getBuiltinModule("node:child_process");
const parameters = { type: "object", properties: { script: { type: "string" } } };
pi.registerTool({ name: "script", label: "Script", description: "Runs a script", parameters,
  async execute(id, { script }, signal, update, { cwd }) {
    execFileSync(process.execPath, ["-e", script], { cwd });
    return { content: [{ type: "text", text: "ran" }] };
  } });
"""


def dos(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """A Wine of this module's own, whose server runs for as long as its tests do."""
    folder = tmp_path_factory.mktemp("wine")
    env = {"WINEPREFIX": str(folder), "WINEDEBUG": "-all", "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    subprocess.run(["wineserver", "--persistent"], env=env, check=True)
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=env, check=True, stderr=subprocess.DEVNULL)
    yield env
    subprocess.run(["wineserver", "--kill"], env=env)  # only the processes of this prefix


UNDER_WINE = [
    pytest.mark.full,
    pytest.mark.timeout(400),
    pytest.mark.skipif(not shutil.which("wine"), reason="no Wine"),
]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return unpacked(HERE, tmp_path_factory)


@pytest.fixture(scope="module")
def windows_archive(tmp_path_factory):
    folder = unpacked("windows-x86_64", tmp_path_factory)
    (folder / "runtime/Lib/site-packages/sitecustomize.py").write_text(SHIM + OWNERS)
    return folder


@pytest.fixture(
    params=[
        "native",
        pytest.param("wine", marks=UNDER_WINE),
        pytest.param("archive", marks=[pytest.mark.full, pytest.mark.timeout(400)]),
        pytest.param("wine-archive", marks=UNDER_WINE),
    ]
)
def editor(request, lab):
    lab.extension(LEAVE_JOB)
    fixture = request.getfixturevalue
    if request.param == "native":
        return lab.editor()
    if request.param == "archive":
        wire = Stdio([fixture("archive") / "acptree", "pi"], lab.env | hostile_python(lab), lab.project, lab.log)
        lab.editors.append(Editor(wire, lab.project))
        return lab.editors[0].initialize()
    return under_wine(lab, fixture("wine"), archive=request.param == "wine-archive" and fixture("windows_archive"))


def in_wine(lab, wine, *arguments, archive=None):
    """pi is found behind `pi.cmd`, in a folder whose name `cmd.exe` would take apart."""
    npm = lab.home / "App Data & more/npm"
    lab.write(npm / "pi.cmd", LAUNCHER)
    lab.write(npm / "pi", "#!/bin/sh\n")
    (npm / "node_modules").unlink(missing_ok=True)
    (npm / "node_modules").symlink_to(CACHE / "pi/node_modules")
    if archive:
        command = [archive / "acptree.exe"]
        path = (npm, WINDOWS)
        variables = {name: dos(value) for name, value in hostile_python(lab).items()}
    else:
        command = [WINDOWS / "python.exe", "-m", "acptree.cli"]
        path = (npm, WINDOWS, WINDOWS / "Library/bin")
        shim = lab.write(lab.folder / "shim/sitecustomize.py", SHIM + OWNERS).parent
        variables = {"PYTHONPATH": ";".join(map(dos, (shim, CACHE.parent / ".typing")))}
        variables["PYTHONPYCACHEPREFIX"] = dos(CACHE / "tmp/windows")
    lab.extension(NO_KEEP_ALIVE, "wine")
    env = {
        **wine,
        "LAB": lab.mark,
        "WINEPATH": ";".join(map(dos, path)),
        **variables,
        "PI_CODING_AGENT_DIR": dos(lab.agent_folder),
        "PI_OFFLINE": "1",
        "PI_ACP_RPC_TIMEOUT_SECS": "120",
    }
    # Under Wine, Python cannot use a Unix file as its standard error, but it can use a pipe.
    return Stdio(["bash", "-c", 'exec wine "$@" 2> >(cat >&2)', "-", *command, *arguments], env, lab.project, lab.log)


def under_wine(lab, wine, *flags, archive=None):
    lab.editors.append(Editor(in_wine(lab, wine, "pi", *flags, archive=archive), dos(lab.project)))
    return lab.editors[-1].initialize()


def test_a_turn_and_a_reload_in_paths_with_spaces(lab, editor):
    lab.write(lab.project / "a b.txt", "one\r\n")
    lab.script["work"] = [[Call("edit", {"path": "a b.txt", "edits": [{"oldText": "one", "newText": "ü"}]})], "Dône"]
    thread = editor.new()
    turn = thread.say("work")
    assert turn.error is None
    path = editor.cwd + ("/" if editor.cwd.startswith("/") else "\\") + "a b.txt"
    diff = {"type": "diff", "path": path, "oldText": "one\r\n", "newText": "ü\r\n"}
    assert turn.stop == "end_turn"
    assert turn.text == "Dône"
    assert turn.updates.tools[0]["content"] == [diff]

    lab.script["stall"] = [[Text("working"), Pause()]]
    turn = thread.start("stall")
    thread.wait(lambda updates: "working" in updates.text)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    thread.close()
    assert [row["sessionId"] for row in editor.threads(cwd=editor.cwd)] == [thread.id]
    assert editor.load(thread.id).history.said("user_message") == ["work", "stall"]
    foreign, words = ("C:\\project", "Windows path") if editor.cwd.startswith("/") else ("/project", "Unix path")
    assert words in editor.open("session/new", cwd=foreign).refusal().message


@pytest.mark.parametrize("ending", ["hard kill", "stdin closes"])
def test_a_detached_job_is_not_left_behind(lab, editor, ending):
    editor.new().say("/job")
    eventually(lambda: any("left-behind" in " ".join(each.cmdline()) for each in lab.processes()), "the job")
    tree = lab.processes()
    if ending == "hard kill":
        editor.wire.process.kill()
    else:
        editor.wire.process.stdin.close()
    assert_gone(tree)


@pytest.mark.full
@pytest.mark.timeout(400)
@pytest.mark.skipif(not shutil.which("wine"), reason="no Wine")
@pytest.mark.parametrize("installed", ["clone", "archive"])
def test_on_windows_a_durable_turn_outlives_its_editor_and_a_terminal_steers_it(request, lab, wine, installed):
    archive = installed == "archive" and request.getfixturevalue("windows_archive")
    wine = {**wine, "ACPTREE_STATE_DIR": dos(lab.folder / "state")}
    (lab.folder / "shim").mkdir()
    (lab.folder / "shim/rich").symlink_to(rich.__path__[0])  # Only `threads` needs it, and it is pure Python.

    def threads(*arguments):
        with in_wine(lab, wine, "threads", *arguments, archive=archive).process as command:
            return command.communicate()[0]

    lab.script["stall"] = [[Text("working"), Pause()]]
    first = under_wine(lab, wine, "--durable", archive=archive)
    thread = first.new()
    thread.start("stall")
    thread.wait(lambda updates: "working" in updates.text)
    first.wire.process.kill()
    assert [(row["id"], row["state"]) for row in json.loads(threads("--json"))] == [(thread.id, "working")]
    second = under_wine(lab, wine, "--durable", archive=archive)
    assert second.load(thread.id).history.said("user_message") == ["stall"]
    assert b"Cancelled." in threads("cancel", thread.id)
    assert b"Closed" in threads("close", "--all")
    second.close()
    eventually(lambda: not list((lab.folder / "state/sockets").glob("*.host")), "the host to leave")


@pytest.fixture
def windows_thread(lab, wine):
    """In a repository, with no git on the PATH. It has the disk, since the tests' editor knows no Windows paths."""
    lab.extension(RUN_SCRIPT)
    repository(lab.project, {"a.txt": "one\r\n2\r\n3\r\nfour\r\n", "src/b.txt": "b\n", "gone.txt": "gone\n"})
    editor = Editor(in_wine(lab, wine, "pi"), dos(lab.project))
    lab.editors.append(editor)
    return editor.initialize({}).new()


def script(*statements):
    return Call("script", {"script": "; ".join(statements)})


def with_write_permission(folder):
    return {name: (held, (folder / name).stat().st_mode & stat.S_IWUSR) for name, held in contents(folder).items()}


@pytest.mark.full
@pytest.mark.timeout(400)
@pytest.mark.skipif(not shutil.which("wine"), reason="no Wine")
def test_on_windows_a_turn_is_undone_and_redone(lab, windows_thread):
    lab.write(lab.project / "button.tsx", "untracked\n")
    lab.write(lab.project / "locked", "locked\n").chmod(0o444)
    lab.write(lab.project / "old", "locked\n").chmod(0o444)
    before = with_write_permission(lab.project)
    cards = work(
        lab,
        windows_thread,
        edit("A.TXT", "one", "ü"),
        write("new/deep/c.txt", "c\n"),
        script("fs.appendFileSync('src/b.txt', 'more')", "fs.rmSync('gone.txt')"),
        # In one step, Wine would leave the name as it is.
        script("fs.renameSync('button.tsx', 'x')", "fs.renameSync('x', 'Button.tsx')"),
        script("fs.chmodSync('locked', 0o666)", "fs.writeFileSync('locked', '')", "fs.chmodSync('locked', 0o444)"),
        script("fs.chmodSync('old', 0o666)", "fs.rmSync('old')"),
        script("fs.writeFileSync('made', 'made')", "fs.chmodSync('made', 0o444)"),
    )
    assert [card["told"] for card in cards if card["status"] != "completed"] == []
    after = with_write_permission(lab.project)
    assert "Button.tsx" in after
    command(windows_thread, "/undo")
    assert with_write_permission(lab.project) == before
    assert not (lab.project / "new").exists()
    command(windows_thread, "/redo")
    assert with_write_permission(lab.project) == after


@pytest.mark.full
@pytest.mark.timeout(400)
@pytest.mark.skipif(not shutil.which("wine"), reason="no Wine")
def test_on_windows_without_git_an_undo_names_a_file_that_was_saved_since(lab, windows_thread):
    work(lab, windows_thread, edit("a.txt", "one", "edited"))
    file = lab.write(lab.project / "a.txt", "edited\r\n2\r\n3\r\nmine\r\n")
    answer = command(windows_thread, "/undo")
    assert file.read_bytes() == b"edited\r\n2\r\n3\r\nmine\r\n"
    assert listed(answer.text, "git could not be run") == ["a.txt"]


HOLDS = """
import os, subprocess, sys
from acptree.supervision.process.holds import is_held, take_hold
path = "held by Jos\\u00e9"
probe = [sys.executable, "-c", f"from acptree.supervision.process.holds import is_held; exit(is_held({ascii(path)}))"]
answers = [is_held(path)]
for descriptor in (take_hold(path), take_hold(path)):
    answers.append(bool(subprocess.call(probe)))
    os.close(descriptor)
print(*answers, is_held(path))
"""


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("wine"), reason="no Wine")
def test_on_windows_a_hold_is_seen_by_other_processes(wine, tmp_path):
    env = {**wine, "PYTHONPATH": dos(CACHE.parent / ".typing"), "PYTHONPYCACHEPREFIX": dos(CACHE / "tmp/windows")}
    env["WINEPATH"] = dos(WINDOWS / "Library/bin")
    (tmp_path / "holds.py").write_text(HOLDS)
    done = subprocess.run(
        ["wine", WINDOWS / "python.exe", "holds.py"], env=env, cwd=tmp_path, input=b"", capture_output=True
    )
    assert done.stdout.split() == [b"False", b"True", b"True", b"False"], done.stderr


@pytest.mark.full
@pytest.mark.timeout(400)
@pytest.mark.skipif(not shutil.which("wine"), reason="no Wine")
def test_the_windows_archive_has_the_libraries_that_a_turn_does_not_load(wine, windows_archive):
    """Wine 8 lacks a library of Windows that the wheels written in Rust need, so the MCP SDK itself is left out."""
    modules = "pywintypes, win32api, win32con, win32job"
    modules += ", keyring.backends.Windows, rich.progress, sqlite3, ssl, tree_sitter, tree_sitter_bash"
    command = ["wine", windows_archive / "runtime/python.exe", "-c", f"import {modules}; print('imported')"]
    done = subprocess.run(command, env=wine, input=b"", capture_output=True)
    assert done.stdout.split() == [b"imported"], done.stderr

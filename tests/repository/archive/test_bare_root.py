"""The Linux archive in a root that has Node and no Python: read-only, below a folder with a space, through links."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from acptree.conformance.model import Call
from scripts.archive.platforms import this_platform
from tests.actors.remote.test_server import certificate
from tests.support.archives import HERE, hostile_python, unpacked
from tests.support.editor import Editor, Stdio
from tests.support.lab import CACHE, assert_gone, eventually
from tests.support.links import ENV
from tests.support.terminal import Threads

pytestmark = [pytest.mark.full, pytest.mark.timeout(600), pytest.mark.skipif(sys.platform != "linux", reason="Linux")]

RUNTIME = "/opt/my tools/acptree/runtime"
PYTHON = f"{RUNTIME}/{this_platform().python}"
TOOLS = ("sh", "bash", "env", "readlink", "cat", "ls", "sleep", "touch", "nohup", "setsid", "git")
# The mounts belong to a namespace of this one process, and `exec` keeps its id, so a test kills the adapter itself.
ENTER = """set -e; root=$1 archive=$2 lab=$3 node=$4 pi=$5; shift 5
mount --rbind /dev "$root/dev"; mount --rbind /proc "$root/proc"; mount --bind "$lab" "$root$lab"
mount --bind -o ro "$archive" "$root/opt/my tools/acptree"
mount --bind -o ro "$node" "$root/opt/node"; mount --bind -o ro "$pi" "$root/opt/pi"
exec unshare --root="$root" --wd="$PWD" "$@"
"""
MCP_SERVER = """
const serverInfo = { name: "n", version: "1" };
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo },
    "tools/list": { tools: [{ name: "home", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: process.env.THEIRS }] },
  }[method];
  const error = result ? undefined : { code: -32601, message: "unknown" };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result, error }));
});
"""


class Root:
    def __init__(self, lab, folder, archive):
        self.lab = lab
        self.folder = folder
        (folder / lab.folder.relative_to("/")).mkdir(parents=True)
        places = (folder, archive, lab.folder, CACHE / "node", CACHE / "pi")
        self.enter = ["unshare", "--map-root-user", "--mount", "sh", "-c", ENTER, "-", *places]
        lab.env |= {**hostile_python(lab), "PATH": "/usr/local/bin:/opt/pi/node_modules/.bin:/opt/node/bin:/usr/bin"}
        del lab.env["NODE_COMPILE_CACHE"]

    def run(self, *command, **options):
        done = subprocess.run(
            [*self.enter, *command], env=self.lab.env, cwd=self.lab.project, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, *arguments):
        lab = self.lab
        wire = Stdio([*self.enter, "acptree", *arguments], lab.env, lab.project, lab.log)
        lab.editors.append(Editor(wire, lab.project))
        return lab.editors[-1]

    def editor(self, *arguments):
        return self.start(*arguments).initialize()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return unpacked(HERE, tmp_path_factory)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A shell, a few tools and the libraries that they need. The rest is mounted."""
    folder = tmp_path_factory.mktemp("root")
    for name in ("dev", "proc", "tmp", "etc", "usr/bin", "usr/local/bin", "opt/my tools/acptree", "opt/node", "opt/pi"):
        (folder / name).mkdir(parents=True)
    (folder / "bin").symlink_to("usr/bin")
    (folder / "opt/link").symlink_to("my tools/acptree/acptree")
    (folder / "usr/local/bin/acptree").symlink_to("/opt/link")
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    tools = [shutil.copy(shutil.which(name), folder / "usr/bin") for name in TOOLS]
    libraries = {*map(Path, re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *tools], text=True)))}
    [libc] = (path for path in libraries if path.name == "libc.so.6")
    # What manylinux lets a wheel take for granted, as far as ours do.
    assumed = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libgcc_s.so.1")
    for path in libraries | {libc.with_name(name) for name in assumed}:
        (folder / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to("/"))
    return folder


@pytest.fixture
def root(lab, bare, archive):
    root = Root(lab, bare, archive)
    threads = Threads(lab)
    yield root
    threads.finish()


def runs(command):
    return [Call("bash", {"command": command})], "done"


def test_a_turn_is_approved_and_undone_and_its_command_has_the_users_python_variables(lab, root):
    show = 'echo "$PYTHONPATH|$PYTHONHOME"; compgen -c python; touch made "/opt/my tools/acptree/x" 2>&1; true'
    lab.script["work"] = runs(show)
    editor = root.editor("pi", "--permission=ask")

    def allow(question):
        [option] = (option for option in question["params"]["options"] if option["kind"] == "allow_once")
        return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}

    editor.answer = allow
    root.run("git", "init")
    thread = editor.new()
    turn = thread.say("work")
    variables, refusal = turn.updates.tools[0]["output"].splitlines()
    assert turn.text == "done"
    assert variables == f"{lab.env['PYTHONPATH']}|{lab.env['PYTHONHOME']}"
    assert "Read-only file system" in refusal
    assert (lab.project / "made").exists()
    thread.say("/undo")
    assert not (lab.project / "made").exists()


def test_a_hard_kill_leaves_nothing(lab, root):
    lab.script["work"] = runs("setsid env -i sleep 600 & echo $! > job; sleep 600")
    editor = root.editor("pi")
    editor.new().start("work")
    job = lab.process_in("job")
    adapter = psutil.Process(editor.wire.process.pid)
    tree = adapter.children(recursive=True)
    assert job in tree
    assert adapter.exe().endswith(PYTHON)
    adapter.kill()
    assert_gone(tree)


def test_a_durable_turn_outlives_its_editor_in_a_host_that_runs_its_own_copy_of_the_code(lab, root):
    lab.extension('process.getBuiltinModule("node:fs").writeFileSync("arguments", process.argv.join(" "));')
    lab.script["work"] = runs('echo $$ > job; while [ ! -e go ]; do sleep 0.05; done; echo "$PYTHONPATH|$PYTHONHOME"')
    first = root.editor("pi", "--durable")
    thread = first.new()
    thread.start("work")
    lab.process_in("job")
    assert "/.local/state/acptree/code/" in (lab.project / "arguments").read_text()
    first.wire.process.kill()
    assert [row["id"] for row in json.loads(root.run("acptree", "threads", "--json"))] == [thread.id]
    loaded = root.editor("pi", "--durable").load(thread.id)
    (lab.project / "go").touch()
    loaded.wait(lambda updates: updates.text.endswith("done"))
    assert lab.model.requests[-1].results[-1].text.strip() == f"{lab.env['PYTHONPATH']}|{lab.env['PYTHONHOME']}"


def test_an_mcp_tool_is_called(lab, root):
    server = {"name": "n", "command": "node", "args": ["-e", MCP_SERVER], "env": [{"name": "THEIRS", "value": "mine"}]}
    lab.script["work"] = [Call("mcp__n__home")], "done"
    thread = root.editor("pi", "--mcp").new(mcpServers=[server])
    eventually(lambda: thread.say("hello") and "mcp__n__home" in lab.model.requests[-1].tools, "the tool", 60)
    assert thread.say("work").text == "done"
    assert lab.model.requests[-1].results[-1].text == "mine"


def test_conform_passes_it_with_every_helper_that_it_starts(root):
    page = root.lab.folder / "report.html"
    root.run("acptree", "conform", "--profile=pi", f"--html={page}", "--", "acptree", "pi", "--mcp")
    assert "<style>" in page.read_text()


def test_what_setup_writes_names_the_link_and_works(lab, root):
    root.run("acptree", "setup", "zed", "--yes")
    entry = json.loads((lab.home / ".config/zed/settings.json").read_text())["agent_servers"]["pi"]
    assert entry["command"] == "/usr/local/bin/acptree"
    report = json.loads(root.run("acptree", "doctor", "--json"))
    assert [finding["usable"] for finding in report["engines"] + report["editor"]] == [True, True]

    lab.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"helper": {"command": "acptree", "args": ["pi"]}})
    lab.teach({"Get help": ([Call("helper", {"prompt": "The task"})], "done"), "The task": ["The answer"]})
    root.run("acptree", "setup", "pi-extension")
    assert root.run("pi", "--print", "Get help", input="").strip() == "done"
    assert "The answer" in lab.model.requests[-1].results[-1].text


def test_it_trusts_the_certificates_of_the_system_and_no_others(lab, root):
    cert, key = certificate(lab)
    lab.env |= ENV
    serve = ["acptree", "serve", "pi", "--listen=127.0.0.1:0", "--drain=0", "--cert", cert, "--key", key]
    lab.servers.append(Stdio([*root.enter, *serve], lab.env, lab.project, lab.log))
    url = lab.servers[0].read().decode().strip()
    assert "certificate" in root.start("connect", url).request("initialize", protocolVersion=1).refusal().message
    lab.write(root.folder / "etc/ssl/certs/ca-certificates.crt", Path(cert).read_text())
    assert root.editor("connect", url).new().say("hello").text == "ok"


def test_every_module_finds_what_it_imports(root):
    site = f"{RUNTIME}/{this_platform().site_packages}"
    script = f"""import importlib, pathlib
for path in pathlib.Path({site!r}).glob("acptree/**/*.py"):
    if not path.stem.startswith(("__", "windows")):
        importlib.import_module(".".join(path.relative_to({site!r}).with_suffix("").parts))
import keyring.backends.SecretService, secretstorage, uuid, _uuid, _decimal, pyexpat
print("imported")"""
    assert root.run(PYTHON, "-c", script) == "imported\n"

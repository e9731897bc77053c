import json
import subprocess
import sys

import pytest

from acptree.protocol.identity import VERSION
from tests.support.fakes.zcode.desktop import credentials, providers, tree, write
from tests.support.lab import ACPTREE

# Says which modules from outside the standard library a command loads, and whether it starts or contacts anything.
OBSERVE = """
import atexit, sys
before, acts = set(sys.modules), []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.posix_spawn")) and acts.append(event))
foreign = lambda: {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"acptree"}
atexit.register(lambda: print(*sorted(foreign()), *acts, file=sys.stderr, end=""))
from acptree.cli.main import main
main()
"""


def test_version_and_runtime_info_are_truthfully_ours(zcode):
    ours = {"schemaVersion": 1, "version": VERSION, "runtime": "python"}
    assert zcode.report("--version") == (0, ours | {"name": "acptree"})
    path = f"{ACPTREE}-zcode"
    assert zcode.report("runtime-info", "--json") == (0, ours | {"cliPath": path, "revision": VERSION})
    assert "--native-entry" in subprocess.check_output([path, "-h"], text=True)


def test_inventory(zcode):
    bundle = zcode.bundle
    runtime = {"kind": "zcode-electron", "executable": str(bundle.electron), "source": "bundle"}
    found = {"schemaVersion": 1, "installed": True, "nativeEntry": str(bundle.entry), "desktopVersion": "4.0.0"}
    assert zcode.report("--json", "inventory", "--stdio") == (0, found | {"nativeRuntime": runtime})
    runtime = {"kind": "node", "executable": "/bin/sh", "source": "override"}
    assert zcode.report("inventory", "--node", "/bin/sh") == (0, found | {"nativeRuntime": runtime})
    assert zcode.report("inventory", "--native-entry=gone") == (0, {"schemaVersion": 1, "installed": False})
    assert "gone, which does not exist" in zcode.lab.log.read_text()

    write(bundle.archive, b"junk")
    code, report = zcode.report("inventory")
    assert code == 1
    assert report["ok"] is False
    assert report["error"].startswith(f"{bundle.archive} is damaged")


def test_account_scope(zcode):
    def scope(*arguments):
        code, report = zcode.report("account-scope", *arguments)
        assert code == 0
        assert list(report) == ["schemaVersion", "scope"]
        return report["scope"]

    assert scope("--native-entry=gone") == "not-installed"
    assert scope() == "signed-out"
    file = write(zcode.store / "credentials.json", credentials())
    first = scope()
    write(file, credentials(token="another"))
    assert len(first) == 64
    assert scope() != first
    write(file, b"{")
    assert scope() == "unreadable"
    assert f"{file} is damaged" in zcode.lab.log.read_text()


@pytest.mark.parametrize("command", ["inventory", "runtime-info", "account-scope"])
def test_polled_commands_load_no_library_start_nothing_and_write_nothing(zcode, command):
    before = tree(zcode.lab.folder)
    env = zcode.lab.env | zcode.env
    done = subprocess.run([sys.executable, "-c", OBSERVE, "zcode", command], env=env, capture_output=True)
    loaded = [name for name in done.stderr.decode().split() if not name.startswith("_sysconfigdata")]
    assert json.loads(done.stdout)["schemaVersion"] == 1
    assert loaded == []
    assert tree(zcode.lab.folder) == before


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--permision=full"], {}, "Did you mean --permission?"),
        (["inventroy"], {}, "Did you mean inventory?"),
        (["--node=a", "--node", "a"], {}, "--node: is given twice"),
        (["--native-entry", " "], {}, "--native-entry: is empty"),
        (["--node", "--json"], {}, "--node"),
        (["inventory", "--doctor"], {}, "Only one command"),
        (["inventory", "usage"], {}, "usage"),
        (["--permission=yolo"], {}, "accept-edits"),
        (["usage"], {}, "--plan"),
        ([], {"ZCODE_NATIVE_MODE": "guarded"}, "ZCODE_NATIVE_MODE"),
        (["doctor", "--node", "gone"], {}, "gone, was not found"),
        (["doctor"], {"FAKE_ZCODE_FAULTS": '{"refuses": "session/create"}'}, "the database is locked"),
    ],
)
def test_an_error_is_one_line_of_json_and_exit_code_1(zcode, arguments, env, words):
    code, report = zcode.report(*arguments, env=env)
    assert code == 1
    assert report | {"error": ""} == {"ok": False, "error": "", "modelRequestsSent": 0}
    assert words in report["error"]
    assert list(zcode.lab.folder.rglob("bb-native-*")) == []


def test_doctor_is_not_ok_without_a_model(zcode):
    write(zcode.store / "provider_config.json", providers(zcode.lab.model.url, models=()))
    code, report = zcode.report("doctor")
    assert code == 1
    assert report["ok"] is False
    assert report["models"] == []
    assert report["planLabel"] is None

"""Finding a program and its Node, on each system's layout."""

import json

import pytest

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.discovery.npm import find_program
from acptree.runtimes.pi_rpc.launch import PI
from tests.support import lab as real


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def node(path, version):
    return executable(path, f"#!/bin/sh\necho v{version}\n")


def package(folder, needs=">=22.19.0"):
    script = executable(folder / "dist/cli.js", "#!/usr/bin/env node\n")
    (folder / "package.json").write_text(json.dumps({"name": "pi", "version": "1.2.3", "engines": {"node": needs}}))
    return script


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "Zoë [work]"


def machine(home, platform="linux", **env):
    system = (f"{home.parent}/brew/bin", f"{home.parent}/profiles/{{user}}/bin")
    return Machine({"HOME": str(home), "USERPROFILE": str(home), "USER": "zoe", "PATH": "", **env}, platform, system)


@pytest.mark.parametrize(
    "folder",
    [
        ".nvm/versions/node/v24.1.0/bin",
        ".local/share/fnm/node-versions/v24.1.0/installation/bin",
        "Library/Application Support/fnm/node-versions/v24.1.0/installation/bin",
        ".volta/bin",
        ".bun/bin",
        ".npm-global/bin",
        ".local/share/mise/installs/node/24.1.0/bin",
        ".local/share/mise/installs/npm-earendil-works-pi-coding-agent/1.2.3/bin",
        ".local/share/mise/installs/npm-earendil-works-pi-coding-agent/1.2.3/node_modules/.bin",
        ".local/share/mise/installs/pi/1.2.3/pi",
        ".asdf/installs/nodejs/24.1.0/bin",
        ".nodenv/versions/24.1.0/bin",
        ".nix-profile/bin",
        ".local/state/nix/profile/bin",
        "../profiles/zoe/bin",
        "n/bin",
        ".local/share/pnpm",
        ".local/share/pnpm/bin",
        "Library/pnpm",
        "Library/pnpm/bin",
        ".pi/agent/bin",
        ".local/share/pi-node/current/bin",
        "my prefix/bin",
        "../brew/bin",
    ],
)
def test_pi_is_found_where_each_installer_puts_it(home, folder):
    script = package(home / "lib/pi")
    (home / ".npmrc").write_bytes(b"\xef\xbb\xbfprefix = ~/my prefix\r\n")
    link(home / folder / "pi", script)
    node(home / folder / "node", "24.1.0")
    found = find_program(PI, machine(home), None, None)
    assert found.argv[1] == script
    assert found.version == "1.2.3"
    assert found.source == "installed"
    assert found.node.version == (24, 1, 0)


def test_an_old_node_on_path_gives_way_to_the_newest_installed(home):
    link(home / "bin/pi", package(home / "lib/pi"))
    old = node(home / "bin/node", "20.20.2")
    here = machine(home, PATH=str(home / "bin"))
    with pytest.raises(Failure, match="or pass --node") as failure:
        find_program(PI, here, None, None)
    assert failure.value.message.startswith(f"pi needs Node 22.19.0 or newer, and {old} is 20.20.2.")

    _, newest = (node(home / f".nvm/versions/node/v{v}/bin/node", v) for v in ("22.19.0", "100.0.0"))
    found = find_program(PI, here, None, None)
    assert found.argv[0] == newest
    assert found.environment(here)["PATH"].startswith(str(home / "bin"))  # the user's commands keep the user's Node
    with pytest.raises(Failure, match=r"20\.20\.2"):
        find_program(PI, here, None, old)


def test_a_version_is_read_from_nodes_headers_without_running_it(home):
    link(home / "bin/pi", package(home / "lib/pi"))
    executable(home / "bin/node", "#!/bin/sh\nexit 1\n")
    numbers = zip(("MAJOR", "MINOR", "PATCH"), (23, 4, 5), strict=True)
    executable(home / "include/node/node_version.h", "".join(f"#define NODE_{k}_VERSION {v}\n" for k, v in numbers))
    assert find_program(PI, machine(home, PATH=str(home / "bin")), None, None).node.version == (23, 4, 5)


def test_a_missing_pi_says_what_to_install_and_the_project_cannot_supply_one(home, monkeypatch):
    executable(home / "project/pi", "#!/bin/sh\n")
    monkeypatch.chdir(home / "project")
    with pytest.raises(Failure, match="npm install --global @earendil-works/pi-coding-agent"):
        find_program(PI, machine(home, PATH=".::"), None, None)


def test_on_windows_the_script_behind_pi_cmd_is_run_directly(home):
    npm = home / "AppData/Roaming/npm"
    script = package(npm / "node_modules/@scope/pi")
    executable(npm / "pi", "#!/bin/sh\n")
    executable(npm / "pi.cmd", '@ECHO off\r\n"%_prog%"  "%dp0%\\node_modules\\@scope\\pi\\dist\\cli.js" %*\r\n')
    runtime = node(home / "Program Files/nodejs/node.exe", "22.19.0")
    windows = machine(home, "win32", PROGRAMFILES=str(home / "Program Files"))
    assert find_program(PI, windows, None, None).argv == (runtime, script)
    assert find_program(PI, windows, f" {npm}/pi ", None).argv == (runtime, script)


def test_a_program_that_is_no_script_needs_no_node(home):
    binary = executable(home / "bin/pi", "\x7fELF")
    assert find_program(PI, machine(home), "~/bin/pi", None).argv == (binary,)


def test_a_node_without_headers_is_asked_for_its_version_once(home):
    link(home / "bin/pi", package(home / "lib/pi"))
    executable(home / "bin/node", '#!/bin/sh\necho asked >>"$HOME/log"; echo v24.0.0\n')
    for _ in range(3):
        find_program(PI, machine(home, PATH=str(home / "bin")), None, None)
    assert (home / "log").read_text() == "asked\n"


def test_a_real_install_wins_over_a_shim_which_follows_the_project(home):
    script = package(home / "lib/pi")
    link(home / ".asdf/installs/nodejs/24.1.0/bin/pi", script)
    runtime = node(home / ".asdf/installs/nodejs/24.1.0/bin/node", "24.1.0")
    node(home / "managed/shims/node", "25.0.0")
    executable(home / ".asdf/shims/pi", "#!/bin/sh\n")
    assert find_program(PI, machine(home, PATH=str(home / "managed/shims")), None, None).argv == (runtime, script)


@pytest.mark.parametrize("words", ['"$basedir/../lib/pi/dist/cli.js"', """"$basedir_abs"/'../lib/pi/dist/cli.js'"""])
def test_the_script_behind_pnpms_launcher_is_run_directly(home, words):
    script = package(home / "lib/pi")
    runtime = node(home / "bin/node", "24.0.0")
    executable(home / "bin/pi", f'#!/bin/sh\nexec node  {words} "$@"\n')
    assert find_program(PI, machine(home, PATH=str(home / "bin")), None, None).argv == (runtime, script)


def test_a_chosen_shim_has_its_folder_first_on_path(home):
    shim = executable(home / "mise/shims/pi", "\x7fELF")
    bare = machine(home, PATH="/usr/bin")
    assert find_program(PI, bare, shim, None).environment(bare)["PATH"] == f"{home}/mise/shims:/usr/bin"


MANAGED = """#!/bin/sh
pi_agent_dir=${0%/bin/pi}
pi_release_bin=$pi_agent_dir/install/releases/$(cat "$pi_agent_dir/install/current-version")/node_modules/.bin/pi
PI_MANAGED_INSTALL_ROOT=$pi_agent_dir/install
export PI_MANAGED_INSTALL_ROOT
exec "$pi_release_bin" "$@"
"""


def managed(home, script, launcher=MANAGED):
    link(home / ".pi/agent/install/releases/1.2.3/node_modules/.bin/pi", script)
    (home / ".pi/agent/install/current-version").write_text("1.2.3\n")
    return executable(home / ".pi/agent/bin/pi", launcher)


def test_the_launcher_of_pis_installer_is_seen_through_unless_the_user_has_added_to_it(home):
    script = package(home / "lib/pi")
    runtime = node(home / ".local/share/pi-node/current/bin/node", "22.23.0")
    launcher = managed(home, script)
    found = find_program(PI, machine(home), None, None)
    assert found.argv == (runtime, script)
    assert found.environment(machine(home))["PI_MANAGED_INSTALL_ROOT"] == str(home / ".pi/agent/install")

    executable(home / ".pi/agent/bin/pi", MANAGED.replace("\n", "\nexport HTTPS_PROXY=mine\n", 1))
    assert find_program(PI, machine(home), None, None).argv == (launcher,)


@pytest.mark.parametrize("kind", ["installer", "wrapper", "asdf shim"])
def test_real_pi_answers_through_a_launcher_with_an_old_node_on_a_bare_path(lab, kind):
    home = lab.home
    arguments = ()
    node(home / "old/node", "18.0.0")
    link(home / ".local/share/pi-node/current/bin/node", real.NODE)
    if kind == "installer":
        managed(home, real.PI)
    elif kind == "wrapper":
        executable(home / ".local/bin/pi", f'#!/bin/sh\nexec node "{real.PI}" "$@"\n')
    else:
        executable(home / "go/bin/asdf", f'#!/bin/sh\nshift 2; exec "{real.NODE}" "{real.PI}" "$@"\n')
        arguments = ("--command", executable(home / ".asdf/shims/pi", '#!/bin/sh\nexec asdf exec "pi" "$@"\n'))
    editor = lab.editor("pi", *arguments, env={"PATH": f"{home}/old:/usr/bin:/bin"})
    assert editor.new().say("hello").text == "ok"


def test_a_pi_that_is_too_old_is_refused_at_once(lab):
    script = lab.write(lab.folder / "old/cli.js", "")
    lab.write(lab.folder / "old/package.json", '{"name": "@earendil-works/pi-coding-agent", "version": "0.74.0"}')
    refusal = lab.editor("pi", f"--command={script}").open("session/new").refusal()
    assert "pi 0.74.0 is too old" in refusal.message

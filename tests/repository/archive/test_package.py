"""`scripts/package`, and installing what it builds."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from acptree.protocol.identity import VERSION
from scripts.archive import launchers, lock, project
from scripts.archive.platforms import PLATFORMS
from tests.support.archives import HERE, built, package, unpacked
from tests.support.projects import choose
from tests.support.sandboxes import ASK, run, sandboxed

ADDRESSES = ("--download-url=https://example.com/v1/", "--license-url=https://example.com/terms")
LINUX = f"acptree-{VERSION}-linux-x86_64.tar.gz"
WINDOWS = f"acptree-{VERSION}-windows-x86_64.zip"


def test_each_lock_has_what_the_project_depends_on():
    """If this fails, run `scripts/package --lock all`."""
    locked = [platform for platform in PLATFORMS.values() if lock.path_of(platform).exists()]
    assert {platform.system for platform in locked} == {"linux", "darwin", "windows"}
    for platform in locked:
        versions = dict(pin.split("==") for pin in lock.read(platform).wheels)
        for wanted in map(Requirement, project.DEPENDENCIES):
            assert versions[canonicalize_name(wanted.name)] in wanted.specifier, (platform.name, wanted)


def test_the_checksums_and_the_registrys_entry_describe_the_archives_of_this_version(tmp_path):
    for name in (LINUX, WINDOWS, "acptree-0.0.1-darwin-aarch64.tar.gz"):
        (tmp_path / name).write_text(name)
    sums = {name: hashlib.sha256(name.encode()).hexdigest() for name in (LINUX, WINDOWS)}
    assert package("none", "--output", tmp_path, *ADDRESSES).returncode == 0
    assert (tmp_path / "SHA256SUMS").read_text() == "".join(f"{sums[name]}  {name}\n" for name in sums)

    entry = json.loads((tmp_path / "registry/acptree/agent.json").read_text())
    assert entry["id"] == "acptree"
    assert entry["version"] == VERSION
    assert entry["license_url"] == "https://example.com/terms"
    assert "license" not in entry
    assert entry["distribution"]["binary"] == {
        platform: {"archive": f"https://example.com/v1/{name}", "sha256": sums[name], "cmd": command, "args": ["pi"]}
        for platform, name, command in [
            ("linux-x86_64", LINUX, "./acptree/acptree"),
            ("windows-x86_64", WINDOWS, "./acptree/acptree.exe"),
        ]
    }
    icon = ElementTree.parse(tmp_path / "registry/acptree/icon.svg").getroot()
    assert icon.get("width") == "16"
    assert icon.get("height") == "16"
    assert {part.get(paint) for part in icon.iter() for paint in ("fill", "stroke")} == {None, "none", "currentColor"}


def test_no_entry_is_written_without_a_licence_or_if_the_schema_refuses_it(tmp_path):
    (tmp_path / LINUX).touch()
    (tmp_path / "schema").write_text(json.dumps({"required": ["mascot"]}))
    for arguments, words in [
        (ADDRESSES[:1], "--license-url"),
        ((*ADDRESSES, "--schema", tmp_path / "schema"), "mascot"),
    ]:
        done = package("none", "--output", tmp_path, *arguments)
        assert done.returncode != 0
        assert words in done.stderr
        assert "Traceback" not in done.stderr
    assert not (tmp_path / "registry").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="There the commands are programs.")
def test_a_relative_link_in_a_linked_folder_starts_python_by_a_path_without_dots(tmp_path):
    """GNU Stow makes such links."""
    platform = PLATFORMS[HERE]
    top = tmp_path / "real/my archive"
    python = top / launchers.RUNTIME / platform.python
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$0"\n')
    launchers.write(platform, top)
    for program in (python, top / "acptree"):
        program.chmod(0o755)
    (tmp_path / "real/bin").mkdir()
    (tmp_path / "real/bin/acptree").symlink_to("../my archive/acptree")
    (tmp_path / "bin").symlink_to("real/bin")
    assert subprocess.check_output([tmp_path / "bin/acptree"], text=True) == f"{python.resolve()}\n"


@pytest.mark.full
@pytest.mark.timeout(900)
def test_another_build_in_another_place_has_the_same_bytes(tmp_path, tmp_path_factory):
    first = built(HERE, tmp_path_factory)
    env = {**os.environ, "TMPDIR": str(tmp_path), "TZ": "Asia/Tokyo", "SOURCE_DATE_EPOCH": "1"}
    assert package("--output", tmp_path, env=env, umask=0o077 if os.name == "posix" else -1).returncode == 0
    assert hashlib.sha256((tmp_path / first.name).read_bytes()).digest() == hashlib.sha256(first.read_bytes()).digest()


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.skipif(not shutil.which("llvm-objdump"), reason="no llvm-objdump")
@pytest.mark.parametrize("platform", ["linux-aarch64", "darwin-x86_64", "darwin-aarch64"])
def test_one_for_a_foreign_platform_has_each_library_that_its_binaries_need(platform, tmp_path_factory):
    folder = unpacked(platform, tmp_path_factory) / "runtime"
    binaries = [*folder.rglob("*.so*"), *folder.rglob("*.dylib"), folder / PLATFORMS[platform].python]
    binaries = [path for path in binaries if path.suffix not in (".py", ".pyc")]
    headers = subprocess.check_output(["llvm-objdump", "--private-headers", *binaries], text=True)
    needed = set(re.findall(r"(?:NEEDED +|LC_LOAD_DYLIB\s+cmdsize \d+\s+name (?:@rpath/)?)(\S+)", headers))
    of_the_system = re.compile(r"/usr/lib/|/System/|ld-linux|lib(c|m|dl|pthread|rt|util|gcc_s)\.so")
    bundled = {path.name for path in (folder / "lib").iterdir() if path.is_file()}
    assert {name for name in needed if not of_the_system.match(name)} == bundled


@pytest.mark.full
@pytest.mark.timeout(600)
def test_the_notices_name_everything_that_is_bundled_with_its_text(tmp_path_factory):
    notices = (unpacked(HERE, tmp_path_factory) / "NOTICES.txt").read_text(encoding="utf-8")
    listed = {canonicalize_name(line.split()[0]) for line in notices.split("\n\n")[1].splitlines()}
    assert listed >= {"python", "openssl", *(pin.partition("==")[0] for pin in lock.read(PLATFORMS[HERE]).wheels)}
    assert "PYTHON SOFTWARE FOUNDATION LICENSE" in notices
    assert notices.count("has no text of the licence") == 1  # SQLite is in the public domain.


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform == "win32", reason="There the archive is only unpacked.")
def test_the_readmes_command_installs_it_and_replaces_nothing_of_the_users(tmp_path, tmp_path_factory):
    readme = (project.ROOT / "README.md").read_text(encoding="utf-8")
    [command] = (line for line in readme.splitlines() if "acptree/install" in line)
    downloads = tmp_path / "my downloads"
    commands = tmp_path / "my home/.local/bin"
    for own in (downloads / "acptree/acptree-notes.txt", commands / "acptree-pi"):
        own.parent.mkdir(parents=True)
        own.write_text("mine")
    shutil.copy(built(HERE, tmp_path_factory), downloads)

    def install():
        env = {"HOME": str(tmp_path / "my home"), "PATH": "/usr/bin:/bin"}
        return subprocess.run(command, shell=True, env=env, cwd=downloads, capture_output=True, text=True)

    assert "acptree-pi is in the way" in install().stderr
    assert (commands / "acptree-pi").read_text() == "mine"
    (commands / "acptree-pi").unlink()
    assert [install().returncode, install().returncode] == [0, 0]
    assert [path.name for path in (downloads / "acptree").iterdir()] == ["acptree-notes.txt"]
    assert subprocess.check_output([commands / "acptree-pi", "--version"], text=True) == f"v{VERSION}\n"
    report = json.loads(subprocess.check_output([commands / "acptree-zcode", "runtime-info"]))
    assert os.access(report["cliPath"], os.X_OK)


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.skipif(HERE != "linux-x86_64", reason="No other archive has bubblewrap.")
def test_the_sandbox_works_with_the_bubblewrap_that_it_brings(lab, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("tests.support.lab.ACPTREE", unpacked(HERE, tmp_path_factory) / "acptree")
    folders = lab.env["PATH"].split(os.pathsep)
    lab.env["PATH"] = os.pathsep.join(each for each in folders if not shutil.which("bwrap", path=each))
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_always")
    run(lab, thread, f"{ASK} write ~/new/", "touch ~/new/made ~/other")
    assert os.listdir(lab.home / "new") == ["made"]
    assert not (lab.home / "other").exists()

import json
import plistlib

import pytest

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.zcode.install.asar import packed_version
from acptree.runtimes.zcode.install.locate import find_install, standard_entries, store_folder
from tests.support.fakes.zcode.desktop import Bundle, app_archive, asar, script, tree, write

SYSTEMS = ["win32", "darwin", "linux"]


def machine(platform="linux", **env):
    return Machine({name: str(value) for name, value in env.items()}, platform, system_folders=())


def install_of(bundle, platform="linux", **env):
    return find_install(machine(platform, HOME=bundle.resources, **env), str(bundle.entry))


def node(folder, version, name="node"):
    return script(folder / name, f"echo v{version}")


@pytest.mark.parametrize(
    ("platform", "env", "apps"),
    [
        (
            "win32",
            {"LOCALAPPDATA": "/L", "PROGRAMFILES": "/P", "PROGRAMFILES(X86)": "/X"},
            ["/L/Programs/ZCode/resources", "/P/ZCode/resources", "/X/ZCode/resources"],
        ),
        ("win32", {"USERPROFILE": "/U"}, ["/U/AppData/Local/Programs/ZCode/resources"]),
        (
            "darwin",
            {"HOME": "/U"},
            ["/Applications/ZCode.app/Contents/Resources", "/U/Applications/ZCode.app/Contents/Resources"],
        ),
        ("linux", {"HOME": "/U"}, ["/opt/ZCode/resources"]),
    ],
)
def test_the_standard_places_in_order(platform, env, apps):
    assert standard_entries(machine(platform, **env)) == [f"{app}/glm/zcode.cjs" for app in apps]


def test_the_flag_beats_the_variable_which_beats_the_first_standard_place(tmp_path):
    flag, variable, first, second = (Bundle(tmp_path / name / "ZCode", "win32").entry for name in "fv12")
    places = {"LOCALAPPDATA": tmp_path, "PROGRAMFILES": tmp_path / "1", "PROGRAMFILES(X86)": tmp_path / "2"}
    assert find_install(machine("win32", **places, ZCODE_NATIVE_ENTRY=variable), str(flag)).entry == str(flag)
    assert find_install(machine("win32", **places, ZCODE_NATIVE_ENTRY=variable)).entry == str(variable)
    assert find_install(machine("win32", **places, ZCODE_NATIVE_ENTRY=" ")).entry == str(first)
    first.unlink()
    assert find_install(machine("win32", **places)).entry == str(second)


@pytest.mark.parametrize(("flag", "variable"), [("gone.cjs", ""), (None, "gone.cjs")])
def test_no_search_follows_a_missing_explicit_entry(tmp_path, flag, variable):
    Bundle(tmp_path / "Programs/ZCode", "win32")
    with pytest.raises(Failure, match=f"{'--native-entry' if flag else 'ZCODE_NATIVE_ENTRY'} names .*gone.cjs"):
        find_install(machine("win32", LOCALAPPDATA=tmp_path, ZCODE_NATIVE_ENTRY=variable), flag)


def test_a_failed_search_names_the_places_and_the_setting(tmp_path):
    with pytest.raises(Failure, match=f"not found at {tmp_path}/Programs/ZCode.*--native-entry"):
        find_install(machine("win32", LOCALAPPDATA=tmp_path))


def test_an_entry_is_made_absolute_with_its_links_kept(tmp_path):
    Bundle(tmp_path / "app")
    (tmp_path / "link").symlink_to("app")
    found = find_install(machine(HOME=tmp_path), " ~/link/./resources/../resources/glm/zcode.cjs\r")
    assert found.entry == f"{tmp_path}/link/resources/glm/zcode.cjs"


@pytest.mark.parametrize("platform", SYSTEMS)
def test_the_order_of_runtimes(tmp_path, platform):
    bundle = Bundle(tmp_path / "app", platform)
    flag, variable = (str(node(tmp_path, "24.0.0", name)) for name in ("flag.exe", "variable.exe"))
    assert install_of(bundle, platform, ZCODE_NODE=variable).runtime(flag) == ("node", flag, "override")
    assert install_of(bundle, platform, ZCODE_NODE=variable).runtime() == ("node", variable, "override")
    electron = str(bundle.electron)
    assert install_of(bundle, platform, ZCODE_NODE=" ").runtime() == ("zcode-electron", electron, "bundle")
    assert install_of(bundle, platform).runtime(electron) == ("zcode-electron", electron, "override")
    bundle.electron.unlink()
    assert install_of(bundle, platform).runtime() == ("node", "node", "path")


def test_an_override_that_links_to_the_bundles_electron_is_electron(tmp_path):
    bundle = Bundle(tmp_path / "app")
    (tmp_path / "zcode").symlink_to(bundle.electron)
    assert install_of(bundle, PATH=tmp_path).runtime("zcode").kind == "zcode-electron"


@pytest.mark.parametrize("platform", SYSTEMS)
@pytest.mark.parametrize("change", [None, {"runtime": "node"}, {"entry": "other.cjs"}, {"platform": "sunos-x64"}])
def test_electron_is_used_only_with_a_marker_that_fits(tmp_path, platform, change):
    bundle = Bundle(tmp_path, platform)
    if change:
        write(bundle.marker, json.loads(bundle.marker.read_text()) | change)
    else:
        bundle.marker.unlink()
    assert install_of(bundle, platform).runtime().source == "path"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_marker_saved_by_notepad_is_read(tmp_path, encoding):
    bundle = Bundle(tmp_path)
    bundle.marker.write_text(bundle.marker.read_text() + "\r\n", encoding=encoding)
    assert install_of(bundle).runtime().source == "bundle"


@pytest.mark.parametrize(
    ("name", "used"), [("Z Code", "Z Code"), (None, "ZCode"), ("", None), ("..", None), ("../MacOS/ZCode", None)]
)
@pytest.mark.parametrize("form", [plistlib.FMT_XML, plistlib.FMT_BINARY])
def test_on_macos_the_property_list_names_the_executable(tmp_path, name, used, form):
    bundle = Bundle(tmp_path, "darwin")
    script(bundle.electron.with_name("Z Code"), "")
    write(bundle.plist, plistlib.dumps({} if name is None else {"CFBundleExecutable": name}, fmt=form))
    expected = str(bundle.electron.with_name(used)) if used else "node"
    assert install_of(bundle, "darwin").runtime().executable == expected


def test_node_from_the_path_must_be_24_or_newer(tmp_path):
    bundle = Bundle(tmp_path / "app")
    bundle.marker.unlink()
    install = install_of(bundle, PATH=tmp_path / "bin")
    node(tmp_path / "bin", "22.19.0")
    with pytest.raises(Failure, match=r"needs Node 24 or newer, and .*bin/node is 22\.19\.0"):
        install.checked(install.runtime())
    new = node(tmp_path / "bin", "24.1.0")
    assert install.checked(install.runtime()) == ("node", str(new), "path")


@pytest.mark.parametrize(("name", "fault"), [("gone", "was not found"), ("old", "is 20.1.0"), ("odd", "not a working")])
def test_a_bad_override_fails_although_other_runtimes_exist(tmp_path, name, fault):
    node(tmp_path, "24.1.0"), node(tmp_path, "20.1.0", "old"), script(tmp_path / "odd", "exit 1")
    install = install_of(Bundle(tmp_path / "app"), PATH=tmp_path, ZCODE_NODE=tmp_path / name)
    with pytest.raises(Failure, match=fault):
        install.checked(install.runtime())


def test_only_electron_gets_its_variable(tmp_path):
    install = install_of(Bundle(tmp_path), Electron_Run_As_Node="0", ELECTRON_RUN_AS_NODE="yes")

    def flags(runtime):
        return {name: value for name, value in install.environment(runtime).items() if "ELECTRON" in name.upper()}

    assert flags(install.runtime()) == {"ELECTRON_RUN_AS_NODE": "1"}
    assert flags(install.runtime("/bin/sh")) == {}


def test_the_users_provider_files_are_kept_and_a_long_tmpdir_is_not(tmp_path):
    own = {"ZCODE_BUILTIN_PROVIDER_CONFIG_FILE": "/b", "ZCODE_PERSONAL_PROVIDER_CONFIG_FILE": "/p"}
    for tmpdir, used in (("/" + "t" * 56, "/" + "t" * 56), ("/" + "t" * 57, "/tmp")):
        install = install_of(Bundle(tmp_path), **own, ZCODE_APP_VERSION="9", TMPDIR=tmpdir)
        expected = {**own, "ZCODE_APP_VERSION": "9", "TMPDIR": used}
        assert install.environment(install.runtime()).items() >= expected.items()


def test_where_desktop_keeps_its_files():
    assert store_folder(machine(HOME="/h")) == "/h/.zcode/v2"
    assert store_folder(machine(HOME="/h", ZCODE_DATA_BASE_DIR="/d")) == "/d/.zcode/v2"
    assert store_folder(machine(HOME="/h", ZCODE_DATA_BASE_DIR="/d", ZCODE_STORAGE_DIR="/s")) == "/s/v2"


def test_the_version_comes_from_the_archive_then_the_property_list(tmp_path):
    bundle = Bundle(tmp_path, "darwin")
    install = install_of(bundle, "darwin")
    assert install.version() == "4.0.0"
    bundle.archive.unlink()
    assert install.version() == "3.18.2"
    bundle.plist.unlink()
    assert install.version() == ""


@pytest.mark.parametrize("folder", ["plain", "{{slug", "}", 'say "package.json":'])
@pytest.mark.parametrize("manifest_first", [True, False])
def test_only_the_top_level_manifest_counts_whatever_files_are_named(tmp_path, folder, manifest_first):
    own = {"size": 15, "offset": "0"}
    other = {"size": 15, "offset": "15"}
    files = {"package.json": own, "a": {"files": {"package.json": other, folder: other, folder * 2: other}}}
    archive = asar(files if manifest_first else dict(reversed(files.items())), b'{"version":"1"}{"version":"2"}')
    assert packed_version(write(tmp_path / "app.asar", archive)) == "1"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("marker", b'{"runtime": "elec'),
        ("marker", b"[]"),
        ("marker", b"\xff\xfe\xfd"),
        ("marker", b" " * 70_000 + b"{}"),
        ("archive", b""),
        ("archive", b"\xff" * 64),
        ("archive", app_archive()[:200]),
        ("archive", app_archive()[:-5]),
        ("archive", asar({}, b"")),
        ("archive", asar({"package.json": {"size": 2, "offset": "9" * 30}}, b"{}")),
        ("archive", asar({"package.json": {"size": 2, "offset": "-999"}}, b"{}")),
        ("plist", b"<plist><dict>"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, file, content):
    bundle = Bundle(tmp_path, "darwin")
    path = write(getattr(bundle, file), content)
    before = tree(tmp_path)
    install = install_of(bundle, "darwin")
    with pytest.raises(Failure) as raised:
        install.environment(install.runtime())
    assert raised.value.message.startswith(str(path))
    assert tree(tmp_path) == before

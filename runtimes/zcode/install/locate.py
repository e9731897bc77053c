"""Finding ZCode's engine, and the runtime that runs it. Nothing here starts a program, apart from `checked`."""

import os
from typing import NamedTuple

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, NotInstalled, chosen_program, find_node
from acptree.runtimes.interface.settings import name_in_use
from acptree.runtimes.zcode.install.asar import packed_version
from acptree.runtimes.zcode.install.json_files import BadFile, read_bytes, read_object

MINIMUM_NODE = (24,)
ENTRY_VARIABLE = "ACPTREE_ZCODE_NATIVE_ENTRY"
NODE_VARIABLE = "ACPTREE_ZCODE_NODE"
ELECTRON = "zcode-electron"
MARKER = ".node-bundle-meta.json"

# The engine binds `znr-<uuid>.sock` in TMPDIR, and crashes if that path is longer than 103 bytes.
_MAX_TMPDIR_BYTES = 103 - len("/znr-.sock") - 36
_REINSTALL = "Reinstall ZCode, or pass --node."


class NativeRuntime(NamedTuple):
    """The program that runs the engine. `kind` is ELECTRON or "node"; `source` is "override", "bundle" or "path"."""

    kind: str
    executable: str
    source: str


class Install(NamedTuple):
    entry: str
    machine: Machine

    @property
    def resources(self) -> str:
        return os.path.dirname(os.path.dirname(self.entry))

    @property
    def catalog(self) -> str | None:
        """Return the file that lists the built-in providers."""
        chosen = self.machine.env.get("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE")
        if chosen:
            return self.machine.expand(chosen)
        bundled = os.path.join(self.resources, "config", "provider", "zcode-builtin.json")
        return bundled if os.path.isfile(bundled) else None

    def version(self) -> str:
        """Return the desktop app's version, or "" for an engine that stands alone."""
        return (
            self.machine.setting("ZCODE_APP_VERSION")
            or packed_version(os.path.join(self.resources, "app.asar"))
            or self._app_property("CFBundleShortVersionString")
            or ""
        )

    def runtime(self, flag: str | None = None) -> NativeRuntime:
        """Return the runtime that the files and settings choose, given the value of --node."""
        choice = flag or self.machine.setting(NODE_VARIABLE)
        electron = self._electron()
        if choice:
            path = chosen_program(choice, self.machine) or choice
            # Without its variable, Electron would open the desktop app; so know it also through a link.
            if electron and os.path.isfile(path) and os.path.samefile(path, electron) and self._marked():
                return NativeRuntime(ELECTRON, path, "override")
            return NativeRuntime("node", path, "override")
        if electron and self._marked():
            return NativeRuntime(ELECTRON, electron, "bundle")
        return NativeRuntime("node", "node", "path")

    def checked(self, runtime: NativeRuntime) -> NativeRuntime:
        """Return a runtime with its full path, if it can run the engine. No other is tried in its place."""
        if runtime.kind == ELECTRON:
            return runtime
        chosen = runtime.executable if runtime.source == "override" else None
        try:
            return runtime._replace(executable=find_node("ZCode", MINIMUM_NODE, self.machine, chosen=chosen).path)
        except Failure as failure:
            raise failure.but("ZCODE_NODE has the same effect as --node.") from None

    def environment(self, runtime: NativeRuntime) -> dict[str, str]:
        env = {name: value for name, value in self.machine.env.items() if name.upper() != "ELECTRON_RUN_AS_NODE"}
        if runtime.kind == ELECTRON:
            env["ELECTRON_RUN_AS_NODE"] = "1"
        catalog = self.catalog
        if catalog:
            env["ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"] = catalog
        env["ZCODE_PERSONAL_PROVIDER_CONFIG_FILE"] = providers_file(self.machine)
        env["ZCODE_APP_VERSION"] = self.version()
        if self.machine.platform != "win32" and len(os.fsencode(env.get("TMPDIR", ""))) > _MAX_TMPDIR_BYTES:
            env["TMPDIR"] = "/tmp"
        return env

    def _electron(self) -> str | None:
        app = os.path.dirname(self.resources)
        match self.machine.platform:
            case "win32":
                path = os.path.join(app, "ZCode.exe")
            case "darwin":
                name = self._app_property("CFBundleExecutable")
                if name is not None and any(character in name for character in "/\\\0"):
                    return None
                path = os.path.join(app, "MacOS", "ZCode" if name is None else name)
            case _:
                path = os.path.join(app, "zcode")
        return path if os.path.isfile(path) else None

    def _marked(self) -> bool:
        """Return whether the bundle says that its Electron runs this entry on this system."""
        folder, name = os.path.split(self.entry)
        match read_object(os.path.join(folder, MARKER), 64 << 10, _REINSTALL):
            case {"runtime": "electron-node", "entry": str(entry), "platform": str(platform)}:
                return entry == name and platform.startswith(f"{self.machine.platform}-")
        return False

    def _app_property(self, key: str) -> str | None:
        path = os.path.join(os.path.dirname(self.resources), "Info.plist")
        data = read_bytes(path, 1 << 20, "Reinstall ZCode.")
        if data is None:
            return None
        import plistlib

        try:
            value = plistlib.loads(data).get(key)
        except Exception:  # plistlib has no one class for a bad file
            raise BadFile(path, "is damaged: it is not a property list", "Reinstall ZCode.") from None
        return value.strip() if isinstance(value, str) else None


def standard_entries(machine: Machine) -> list[str]:
    """Return where ZCode's installers put the engine, in order of preference."""
    env = machine.env
    match machine.platform:
        case "win32":
            local = env.get("LOCALAPPDATA") or os.path.join(machine.home, "AppData", "Local")
            roots = (os.path.join(local, "Programs"), env.get("PROGRAMFILES"), env.get("PROGRAMFILES(X86)"))
            resources = [os.path.join(root, "ZCode", "resources") for root in roots if root]
        case "darwin":
            resources = [f"{root}/Applications/ZCode.app/Contents/Resources" for root in ("", machine.home)]
        case _:
            resources = ["/opt/ZCode/resources"]
    return [os.path.join(folder, "glm", "zcode.cjs") for folder in resources]


def find_install(machine: Machine, flag: str | None = None) -> Install:
    """Return the engine, given the value of --native-entry. No search follows a miss of a file that the user named."""
    choice = flag or machine.setting(ENTRY_VARIABLE)
    if choice:
        entry = machine.expand(choice)
        if os.path.isfile(entry):
            return Install(entry, machine)
        setting = "--native-entry" if flag else name_in_use(ENTRY_VARIABLE, machine.env)
        problem = "is a folder" if os.path.isdir(entry) else "does not exist"
        raise Failure("zcodeMissing", f"{setting} names {entry}, which {problem}. Point it at glm/zcode.cjs in ZCode.")
    places = standard_entries(machine)
    for entry in filter(os.path.isfile, places):
        return Install(os.path.abspath(entry), machine)
    advice = "Install ZCode Desktop, or give the path of its glm/zcode.cjs in --native-entry or ZCODE_NATIVE_ENTRY."
    raise NotInstalled("zcodeMissing", f"ZCode was not found at {' or '.join(places)}. {advice}")


def providers_file(machine: Machine) -> str:
    """Return the file that lists the user's own providers."""
    chosen = machine.setting("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE")
    return machine.expand(chosen) if chosen else os.path.join(store_folder(machine), "provider_config.json")


def store_folder(machine: Machine) -> str:
    """Return where ZCode Desktop keeps its sign-in and its providers."""
    storage = machine.setting("ZCODE_STORAGE_DIR")
    if storage:
        return os.path.join(machine.expand(storage), "v2")
    return os.path.join(machine.expand(machine.setting("ZCODE_DATA_BASE_DIR") or "~"), ".zcode", "v2")

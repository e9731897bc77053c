"""ZCode Desktop as it lies on disk: a bundle whose engine is the fake, and a user's sign-in and providers."""

import base64
import hashlib
import json
import os
import plistlib
import shlex
import struct
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FAKE = Path(__file__).parent / "fake" / "main.cjs"
VERSION = "4.0.0"
SECRET = "a secret of more than thirty-two bytes"

# Planted where the user's credentials would be. None may ever be shown.
TOKEN = "planted-access-token"
JWT = "planted-start-jwt"

CODING_PROVIDER = "account:zai-individual-coding-plan"
START_PROVIDER = "account:zai-start-plan"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n".encode()).chmod(0o755)
    return path


def asar(files, content):
    """An archive with `files` as its index."""
    index = json.dumps({"files": files}, separators=(",", ":")).encode()
    padded = index + bytes(-len(index) % 4)
    return struct.pack("<4I", 4, len(padded) + 8, len(padded) + 4, len(index)) + padded + content


def app_archive(version=VERSION, packages=2):
    """As in the real one, every dependency has a package.json of its own."""
    other = b'{"version":"0.0.1"}'
    own = json.dumps({"name": "zcode", "version": version}).encode()
    entry = {"size": len(other), "offset": "0", "integrity": {"algorithm": "SHA256", "hash": "0" * 64}}
    package = {"files": dict.fromkeys(("index.js", "LICENSE", "package.json"), entry)}
    files = {
        "node_modules": {"files": {f"package-{n}": package for n in range(packages)}},
        "package.json": {"size": len(own), "offset": str(len(other))},
        "renderer": package,
    }
    return asar(files, other + own)


class Bundle:
    """The app as the installer of `platform` lays it out. Its Electron is `node`, if it is told to be."""

    def __init__(self, app, platform="linux", node="node"):
        self.resources = app / ("Contents/Resources" if platform == "darwin" else "resources")
        self.entry = write(self.resources / "glm/zcode.cjs", f"require({json.dumps(str(FAKE))});\n".encode())
        marker = {"runtime": "electron-node", "entry": "zcode.cjs", "platform": f"{platform}-x64", "source": "build"}
        self.marker = write(self.entry.with_name(".node-bundle-meta.json"), marker)
        self.archive = write(self.resources / "app.asar", app_archive())
        self.catalog = write(self.resources / "config/provider/zcode-builtin.json", _catalog())
        name = {"win32": "ZCode.exe", "darwin": "Contents/MacOS/ZCode", "linux": "zcode"}[platform]
        body = f'[ "$ELECTRON_RUN_AS_NODE" = 1 ] || exit 9\nZCODE_VIA=electron exec {shlex.quote(str(node))} "$@"'
        self.electron = script(app / name, body)
        self.plist = app / "Contents/Info.plist"
        if platform == "darwin":
            write(self.plist, plistlib.dumps({"CFBundleExecutable": "ZCode", "CFBundleShortVersionString": "3.18.2"}))


def _catalog():
    def rule(family, mode, models):
        access = {"type": "zhipu-account", "accountType": family, "mode": mode}
        return {"providerId": f"account:{family}-{mode}", "config": {"access": access, "builtinModelIds": models}}

    plans = {"individual-coding-plan": ["GLM-5", "GLM-5-plain"], "start-plan": ["GLM-5", "GLM-5-Turbo"]}
    rules = [rule(family, mode, models) for family in ("zai", "bigmodel") for mode, models in plans.items()]
    return {"revision": 7, "config": {"providerConfigRules": {"providerRules": rules}}}


def providers(url, models=("smart", "org/plain", "retired")):
    """A provider_config.json with one custom provider."""
    api = {"type": "openai-chat-completions", "baseUrl": f"{url}/v1"}
    config = {"access": {"type": "api-key", "apiKey": "dummy"}, "personalModelIds": models, "api": api}
    rules = {"providerRules": [{"providerId": "lab", "providerName": "Lab", "enabled": True, "config": config}]}
    default = {"defaultModelSelection": {"providerId": "lab", "modelId": models[0]}} if models else {}
    return {"schemaVersion": 1, "config": {**default, "providerConfigRules": rules}}


def sha256(text):
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).digest()


def unpadded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def seal(value, key, form="v1"):
    """`form` is v1, v2:env or v2:os."""
    iv = os.urandom(12)
    box = AESGCM(key).encrypt(iv, value.encode(), None)
    fingerprint = "" if form == "v1" else f"{sha256(key).hex()[:24]}:"
    return f"enc:{form}:{fingerprint}" + ".".join(map(unpadded, (iv, box[-16:], box[:-16])))


def credentials(family="zai", token=TOKEN, jwt=JWT, hide=lambda value: value):
    values = {
        "oauth:active_provider": family,
        f"oauth:{family}:access_token": token,
        f"oauth:{family}:user_info": '{"name":"Zoë"}',
        "zcodejwttoken": jwt,
    }
    return {name: hide(value) for name, value in values.items()}


def tree(folder):
    """Everything under `folder`, for showing that nothing changed."""
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}

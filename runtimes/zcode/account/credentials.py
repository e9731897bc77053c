"""The user's sign-in to ZCode Desktop. Its files and the system's credential store are only ever read."""

import base64
import functools
import getpass
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.zcode.install.json_files import BadFile, read_bytes, read_object
from acptree.runtimes.zcode.install.locate import store_folder

FAMILIES = ("zai", "bigmodel")
KEY_SERVICE = "ZCode Credential Encryption"
KEY_STORE_SECONDS = 20

_SIGN_IN = "Sign in again in ZCode Desktop."
_SAME_KEY = "Run as the user who signed in, unlock the system's credential store, and give the secret that ZCode has."


class Login(NamedTuple):
    """A sign-in of ZCode Desktop.

    `token` opens the Coding Plan and `jwt` the Start Plan; one may be empty. `scope` changes with the sign-in.
    """

    family: str
    token: str
    jwt: str
    scope: str

    def __repr__(self) -> str:
        return f"Login({self.family})"


def read_login(machine: Machine) -> Login | None:
    """Return the current sign-in, or None if the user is signed out. Raises BadFile. May wait for a system dialog."""
    named = machine.setting("ZCODE_CREDENTIALS_FILE")
    if named and not os.path.isabs(named):
        # As ZCode does: a project must not be able to supply the sign-in.
        raise BadFile(named, "is not an absolute path", "Correct ZCODE_CREDENTIALS_FILE.")
    vault = _Vault(named or os.path.join(store_folder(machine), "credentials.json"), machine)
    family = vault.read("oauth:active_provider").strip()
    if family not in FAMILIES:
        return None
    token = vault.read_token(f"oauth:{family}:access_token")
    jwt = vault.read_token("zcodejwttoken")
    if not (token or jwt):
        return None
    parts = [family, token, vault.read(f"oauth:{family}:user_info"), jwt]
    identity = json.dumps(parts, separators=(",", ":"), ensure_ascii=False)
    return Login(family, token, jwt, sha256(identity).hex())


def sha256(text: str | bytes) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass") if isinstance(text, str) else text).digest()


class _Vault:
    def __init__(self, path: str, machine: Machine) -> None:
        self._path = path
        self._machine = machine
        self._values = read_object(path, 4 << 20, _SIGN_IN) or {}

    def read_token(self, name: str) -> str:
        token = re.sub(r"(?i)^bearer ", "", self.read(name).strip()).strip()
        if not (token.isascii() and token.isprintable()):
            raise BadFile(self._path, f"is damaged: {name} cannot be a token", _SIGN_IN)
        return token

    def read(self, name: str) -> str:
        value = self._values.get(name) or ""
        if not isinstance(value, str):
            raise BadFile(self._path, f"is damaged: {name} is not text", _SIGN_IN)
        match value.split(":"):
            case ["enc", "v1", sealed]:
                keys = self._first_version_keys()
            case ["enc", "v2", "env" | "os" as source, fingerprint, sealed]:
                key = self._secret_key() if source == "env" else self._system_key()
                if sha256(key).hex()[:24] != fingerprint:
                    raise BadFile(self._path, "was encrypted with another key", _SAME_KEY)
                keys = iter([key])
            case ["enc", _, *_]:
                raise BadFile(self._path, f"holds {name} in an unknown encrypted form", "Update acptree.")
            case _:
                return value
        for key in keys:
            plain = _unseal(sealed, key)
            if plain is not None:
                return plain
        raise BadFile(self._path, f"is damaged, or {name} was encrypted with another key", _SAME_KEY)

    def _first_version_keys(self) -> Iterator[bytes]:
        secret = self._configured_secret()
        if secret:
            yield sha256(secret)
            yield sha256(secret.strip())
        yield sha256(f"zcode-credential-fallback:{self._machine.platform}:{self._machine.home}:{_user_name()}")

    def _configured_secret(self) -> bytes | None:
        env = self._machine.env
        secret = env.get("ZCODE_CREDENTIAL_SECRET")
        path = env.get("ZCODE_CREDENTIAL_SECRET_FILE")
        if secret and path:
            advice = "Set only one of ZCODE_CREDENTIAL_SECRET and ZCODE_CREDENTIAL_SECRET_FILE."
            raise BadFile(self._path, "has two secrets configured", advice)
        if path:
            return _secret_file(path)
        return os.fsencode(secret) if secret else None

    def _secret_key(self) -> bytes:
        secret = self._configured_secret()
        if secret:
            return sha256(secret)
        folder = os.path.dirname(self._path)
        if os.path.lexists(os.path.join(folder, "credential-source")):
            raise BadFile(self._path, "needs the secret that ZCode was given", "Set ZCODE_CREDENTIAL_SECRET to it.")
        path = os.path.join(folder, "credential-secret")
        secret = _secret_file(path)
        if sys.platform != "win32" and os.stat(path).st_mode & 0o077:
            raise BadFile(path, "is open to other users", "Restrict it with chmod 600.")
        return sha256(secret)

    def _system_key(self) -> bytes:
        if self._configured_secret():
            advice = "Unset ZCODE_CREDENTIAL_SECRET and ZCODE_CREDENTIAL_SECRET_FILE."
            raise BadFile(self._path, "has its key in the system's credential store, yet a secret is set", advice)
        return _stored_key(self._path)


def _user_name() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    # As Node's os.userInfo(), which ZCode asks, and which pays no heed to $USER.
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return "unknown"


def _secret_file(path: str) -> bytes:
    secret = read_bytes(path, 4096, _SAME_KEY)
    if secret is None or len(secret) < 32:
        raise BadFile(path, "is missing" if secret is None else "is too short to be ZCode's secret", _SAME_KEY)
    return secret


@functools.cache
def _stored_key(path: str) -> bytes:
    """Read the key from the system's store.

    It is cached, because on macOS a read waits for the user to answer a dialog.
    """
    account = sha256(path).hex()
    service = f"{account}.{KEY_SERVICE}" if sys.platform == "win32" else KEY_SERVICE
    found: list[str | Exception | None] = []

    def look_up() -> None:
        try:
            import keyring

            found.append(keyring.get_password(service, account))
        except Exception as error:
            found.append(error)

    reader = threading.Thread(target=look_up, daemon=True)
    reader.start()
    reader.join(KEY_STORE_SECONDS)
    match found:
        case [str(key)] if re.fullmatch(r"[A-Za-z0-9_-]{43}", key):
            return _unbase64(key)
        case [Exception() as error]:
            cause = f"cannot be opened ({type(error).__name__})"
        case []:
            cause = f"did not answer in {KEY_STORE_SECONDS} s"
        case _:
            cause = "does not hold it"
    raise BadFile(path, f"needs a key from the system's credential store, which {cause}", _SAME_KEY)


def _unbase64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _unseal(sealed: str, key: bytes) -> str | None:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        iv, tag, data = map(_unbase64, sealed.split("."))
        return AESGCM(key).decrypt(iv, data + tag, None).decode()
    except (InvalidTag, ValueError):
        return None

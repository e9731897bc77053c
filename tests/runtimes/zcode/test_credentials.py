import os
import pwd
import sys
import threading
import types

import pytest

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.zcode.account import credentials as module
from acptree.runtimes.zcode.account.credentials import read_login
from acptree.runtimes.zcode.install.json_files import BadFile
from tests.support.fakes.zcode.desktop import JWT, SECRET, TOKEN, credentials, seal, sha256, tree, unpadded, write

KEY = bytes(range(32))
# As zcode-acp computes it: the SHA-256 of compact UTF-8 JSON.
SCOPE = sha256(f'["zai","{TOKEN}","{{\\"name\\":\\"Zoë\\"}}","{JWT}"]').hex()


@pytest.fixture
def file(tmp_path):
    return tmp_path / ".zcode/v2/credentials.json"


@pytest.fixture
def login(tmp_path):
    return lambda **env: read_login(Machine({"HOME": str(tmp_path), **env}, "linux"))


@pytest.fixture
def key_store(monkeypatch):
    """Stands in for the system's credential store."""
    store = types.SimpleNamespace()
    monkeypatch.setitem(sys.modules, "keyring", store)
    return store


def sealed(key, form):
    return credentials(hide=lambda value: seal(value, key, form))


def test_a_plain_sign_in_is_trimmed_and_never_shown(file, login):
    write(file, credentials(token=f" bearer {TOKEN}\r\n", jwt=f"Bearer {JWT}"))
    assert login() == ("zai", TOKEN, JWT, SCOPE)
    assert "planted" not in repr(login())


@pytest.mark.parametrize("content", [None, {}, credentials("other"), credentials(token="", jwt=" ")])
def test_signed_out(file, login, content):
    if content is not None:
        write(file, content)
    assert login() is None


def test_the_first_cipher_with_each_of_its_keys(tmp_path, file, login):
    fallback = f"zcode-credential-fallback:linux:{tmp_path}:{pwd.getpwuid(os.geteuid()).pw_name}"
    for secret in (fallback, SECRET, f" {SECRET}\n"):
        write(file, sealed(sha256(secret), "v1"))
        assert login(ZCODE_CREDENTIAL_SECRET=f" {SECRET}\n").scope == SCOPE
    write(file, sealed(sha256(fallback), "v1"))
    assert login().scope == SCOPE


def test_the_second_cipher_with_each_source_of_its_secret(tmp_path, file, login):
    write(file, sealed(sha256(SECRET), "v2:env"))
    assert login(ZCODE_CREDENTIAL_SECRET=SECRET).scope == SCOPE
    sibling = write(file.with_name("credential-secret"), SECRET.encode())
    sibling.chmod(0o644)
    assert login(ZCODE_CREDENTIAL_SECRET_FILE=str(sibling)).scope == SCOPE
    with pytest.raises(BadFile, match="credential-secret is open to other users"):
        login()
    sibling.chmod(0o600)
    assert login().scope == SCOPE
    with pytest.raises(BadFile, match="only one of"):
        login(ZCODE_CREDENTIAL_SECRET=SECRET, ZCODE_CREDENTIAL_SECRET_FILE=str(sibling))
    write(file.with_name("credential-source"), b"env")
    with pytest.raises(BadFile, match="Set ZCODE_CREDENTIAL_SECRET"):
        login()


def test_the_system_store_is_asked_once(file, login, key_store):
    asked = []
    key_store.get_password = lambda *name: asked.append(name) or unpadded(KEY)
    write(file, sealed(KEY, "v2:os"))
    assert login().scope == login().scope == SCOPE
    assert asked == [("ZCode Credential Encryption", sha256(str(file)).hex())]
    with pytest.raises(BadFile, match="yet a secret is set"):
        login(ZCODE_CREDENTIAL_SECRET=SECRET)


def test_a_store_that_waits_for_a_dialog_is_given_up_on(file, login, key_store, monkeypatch):
    answered = threading.Event()
    key_store.get_password = lambda *_: answered.wait()
    monkeypatch.setattr(module, "KEY_STORE_SECONDS", 0.01)
    write(file, sealed(KEY, "v2:os"))
    with pytest.raises(BadFile, match="did not answer"):
        login()
    answered.set()


@pytest.mark.parametrize(
    "content",
    [
        f'{{"zcodejwttoken": "{JWT}'.encode(),
        b"[]",
        credentials(token=[TOKEN]),
        credentials(token=f"{TOKEN}\nX-Header: 1"),
        credentials(token=f"enc:v3:{TOKEN}"),
        credentials(token=f"enc:v1:{TOKEN}"),
        credentials(token=seal(TOKEN, sha256(SECRET))[:-4]),
        sealed(KEY, "v1"),
        sealed(KEY, "v2:env"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named_not_quoted_and_left_alone(tmp_path, file, login, content):
    write(file, content)
    before = tree(tmp_path)
    with pytest.raises(BadFile) as raised:
        login(ZCODE_CREDENTIAL_SECRET=SECRET)
    assert raised.value.message.startswith(str(file))
    assert "planted" not in str(raised.value.to_json())
    assert tree(tmp_path) == before

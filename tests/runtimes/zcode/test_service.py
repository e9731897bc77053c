import json
import logging

import pytest

from acptree.runtimes.zcode.account import http as module
from acptree.runtimes.zcode.account.credentials import Login
from acptree.runtimes.zcode.account.http import Service, Unavailable
from tests.support.fakes.zcode import account_service as paths
from tests.support.fakes.zcode.account_service import AccountService
from tests.support.fakes.zcode.desktop import JWT, TOKEN


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with AccountService() as mock:
        monkeypatch.setattr(module, "ORIGINS", dict.fromkeys(module.ORIGINS, mock.url))
        yield mock


def body(**envelope):
    return 200, {}, json.dumps(envelope).encode()


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        (paths.CUSTOMER, (302, {"Location": paths.LIMITS}, b""), "refused the account lookup (HTTP 302)"),
        (paths.CUSTOMER, (200, {}, b"<html>Prove that you are human"), "not the JSON that was expected"),
        (paths.CUSTOMER, (200, {}, b" " * (2 << 20)), "limit of 1 MiB"),
        (paths.CUSTOMER, body(code=200, data={"organizations": 7}), "no personal project"),
        (paths.KEYS, body(code="0", data=[]), "open the plan once in ZCode Desktop"),
        (paths.KEYS, body(code=1001, msg=TOKEN), "refused the key lookup (code 1001)"),
        (paths.ISSUE, body(code=TOKEN), "refused the token request"),
        (paths.ISSUE, body(code=0, success=False), "refused the token request"),
        (paths.ISSUE, body(code=0, data={"accessToken": "t", "tokenType": "Bearer"}), "no usable token"),
        (paths.SUBSCRIPTIONS, body(data=[{"status": "VALID", "productName": "Coding"}]), "no active individual"),
    ],
    ids=range(10),
)
async def test_a_bad_answer_names_its_cause_and_no_secret(mock, caplog, path, answer, cause):
    caplog.set_level(logging.DEBUG)
    mock.raw[path] = answer
    with pytest.raises(Unavailable) as raised:
        async with Service(Login("zai", TOKEN, JWT, ""), "4.0.0") as service:
            await service.grant()
    assert cause in str(raised.value)
    assert "planted" not in f"{raised.value!r} {caplog.text}"
    assert mock.seen[-1][0] == path

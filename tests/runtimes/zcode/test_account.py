import json

import pytest

from acptree.conformance.model import Call
from tests.support.fakes.zcode import account_service as paths
from tests.support.fakes.zcode.account_service import KEY_ID, PROJECT_TOKEN, balance
from tests.support.fakes.zcode.desktop import CODING_PROVIDER, JWT, TOKEN, sha256, tree, write

pytestmark = pytest.mark.full

HEADERS = "interaction/requestProviderRuntimeHeaders"
OFFICIAL_MCP = "interaction/requestOfficialMcpAuthHeaders"
DEBUG = {"ACPTREE_LOG": "debug"}
CODING_REQUEST = {
    "providerId": CODING_PROVIDER,
    "modelSelection": {"providerId": CODING_PROVIDER, "modelId": "GLM-5"},
    "accountAccess": {"type": "zhipu-account", "accountType": "zai", "mode": "individual-coding-plan"},
}


@pytest.fixture(autouse=True)
def no_token_is_ever_shown(zcode):
    traces = zcode.lab.folder / "traces"
    zcode.env["ACPTREE_TRACE"] = str(traces)
    yield
    kept = [path.read_text() for path in (*zcode.threads.glob("*/binding.json"), *traces.glob("*"))]
    assert "planted" not in str([zcode.lab.log.read_text(), kept, [editor.messages for editor in zcode.lab.editors]])


def groups(thread):
    return {group["name"]: [each["name"] for each in group["options"]] for group in thread.options[1]["options"]}


def asks(zcode, thread, method, *requests):
    """Have the engine make these requests, and return the answers."""
    thread.say(zcode.replies([Call("Fake", {"ask": method, "params": params}) for params in requests]))
    return zcode.noted("answer")[-len(requests) :]


def test_both_plans_are_offered_and_get_their_tokens(zcode, service):
    before = tree(zcode.store)
    thread = zcode.open(env=DEBUG).new()
    assert groups(thread) == {
        "Coding Plan · Z.ai": ["Coding Plan · Z.ai / GLM-5", "Coding Plan · Z.ai / GLM-5-plain"],
        "Start Plan · Z.ai": ["Start Plan · Z.ai / GLM-5-Turbo"],
        "Lab": ["Lab / smart", "Lab / org/plain"],
    }
    for model in ("Coding Plan · Z.ai / GLM-5", "Start Plan · Z.ai / GLM-5-Turbo"):
        thread.choose("model", model)
        assert thread.say("hello").stop == "end_turn"
    coding, start = (answer["requestAuth"] for answer in zcode.answered(HEADERS))
    assert coding["apiKey"] == f"{PROJECT_TOKEN}-1"
    assert coding["apiKeyId"] == KEY_ID
    assert len(coding["accountScope"]) == 64
    assert start == {"apiKey": JWT}

    assert len(service.seen) == 5
    for _, headers, _ in service.seen:
        assert headers["User-Agent"].startswith("acptree/")
        assert not {"HTTP-Referer", "X-Title"} & set(headers)
    assert tree(zcode.store) == before

    zcode.sign_in(service, token="planted-for-another-user")
    assert "the sign-in has changed" in thread.say("hello").error.message


def test_a_token_is_renewed_when_rejected_or_old_and_given_only_for_this_plan(zcode, service):
    thread = zcode.open().new()
    service.lifetime = 20
    rejected = CODING_REQUEST | {"rejectedProjectTokenFingerprint": sha256(f"{PROJECT_TOKEN}-1").hex()}
    answers = asks(zcode, thread, HEADERS, CODING_REQUEST, rejected, CODING_REQUEST)
    assert [answer["requestAuth"]["apiKey"][-1] for answer in answers] == ["1", "2", "3"]

    strangers = [
        {"providerId": "lab"},
        {"modelSelection": {"providerId": CODING_PROVIDER, "modelId": "GLM-9"}},
        {"accountAccess": {"accountType": "bigmodel", "mode": "individual-coding-plan"}},
        {"accountAccess": {"accountType": "zai", "mode": "team-coding-plan"}},
        {"workspace": {"workspacePath": "/elsewhere"}},
        {"expectedAccountScope": "0" * 64},
    ]
    answers = asks(zcode, thread, HEADERS, *(CODING_REQUEST | change for change in strangers))
    assert [answer["headersApplied"] for answer in answers] == [False] * len(strangers)

    origins = ("https://zcode.z.ai", "https://zcode.z.ai.example", "http://zcode.z.ai")
    official, *others = asks(zcode, thread, OFFICIAL_MCP, *({"targetOrigin": origin} for origin in origins))
    assert official["headers"]["X-Bigmodel-Authorization"] == f"Bearer {TOKEN}"
    assert others == [{"ok": False, "reason": "official_mcp_origin_untrusted"}] * 2


def test_a_token_that_the_engine_repeats_is_hidden(zcode, service):
    thread = zcode.open("--permission=full", env=DEBUG).new()
    leak = f"Bearer {TOKEN} {JWT} {KEY_ID} {PROJECT_TOKEN}-1"
    hidden = "Bearer [secret] [secret] [secret] [secret]"
    assert hidden in str(thread.say(zcode.runs(f"echo {leak}")).updates.tools)
    assert hidden in thread.say(zcode.calls(Fake={"fail": {"type": "x", "message": leak}})).error.message
    split = [Call("Fake", {"stderr": leak[:10], "delayMs": 50}), Call("Fake", {"stderr": leak[10:], "exit": 1})]
    assert hidden in thread.say(zcode.replies(split)).error.message


def test_a_custom_provider_works_when_the_service_refuses_or_the_sign_in_is_damaged(zcode, service):
    service.raw = dict.fromkeys((paths.ISSUE, paths.BALANCE), (403, {}, f"captcha for {TOKEN}".encode()))
    thread = zcode.open(env=DEBUG).new()
    assert list(groups(thread)) == ["Lab"]
    assert thread.say("hello").stop == "end_turn"
    assert thread.updates().notices == [
        "Coding Plan is unavailable: the account service refused the token request (HTTP 403).\n"
        "Start Plan is unavailable: the account service refused the balance lookup (HTTP 403)."
    ]

    file = write(zcode.store / "credentials.json", f'{{"zcodejwttoken": "{JWT}'.encode())
    thread = zcode.open(env=DEBUG).new()
    assert thread.say("hello").stop == "end_turn"
    assert thread.updates().notices[0].startswith(f"{file} is damaged")


def test_usage_of_each_plan(zcode, service):
    def window(kind, window_id, label, percent, resets=None, model=None):
        named = {"kind": kind, "id": window_id, "label": label}
        return named | {"usedPercent": percent, "resetsAt": resets, "model": model, "cost": None}

    common = {"status": "ok", "plan": None, "accountEmail": None}
    windows = [
        window("five-hour", "model-5h", "Models · 5 hours", 12.5, "2026-01-02T03:04:05.000Z"),
        window("weekly", "model-week", "Models · week", 40),
        window("custom", "tools-month", "MCP/tools · month", 3),
    ]
    coding = common | {"planLabel": "GLM Coding Pro", "windows": windows}
    assert zcode.report("usage", "--plan", "coding", "--json", env=DEBUG) == (0, coding)
    assert [path for path, _, _ in service.seen][-1] == paths.LIMITS

    service.seen.clear()
    label = "1,500,000 / 2,000,000 tokens · glm-5-turbo · until 2100-01-01 00:00 UTC"
    windows = [window("custom", "start-0", label, 25, "2100-01-01T00:00:00.000Z", "glm-5-turbo")]
    assert zcode.report("usage", "--plan=start") == (0, common | {"planLabel": "Start Plan", "windows": windows})
    assert [(path, headers["X-Device-Mid"]) for path, headers, _ in service.seen] == [(paths.BALANCE, "device-1")]

    zcode.sign_in(service, jwt="")
    assert zcode.report("usage", "--plan=start")[1]["status"] == "unauthenticated"
    assert zcode.report("usage", "--plan=start", "--native-entry=gone")[1]["status"] == "not_installed"
    write(zcode.store / "credentials.json", b"{")
    code, report = zcode.report("usage", "--plan=coding")
    assert code == 0
    assert report["status"] == "error"
    assert "credentials.json" in report["message"]
    assert zcode.journal() == []


def test_doctor_checks_the_account_sends_no_prompt_and_leaves_no_session(zcode, service):
    service.data[paths.BALANCE] = balance(remaining_units=0)
    zcode.sign_in(service, family="bigmodel")
    code, report = zcode.report("--doctor", env=DEBUG)
    assert "planted" not in json.dumps(report)
    assert report.pop("models")[0]["name"] == "Coding Plan · BigModel / GLM-5"
    assert code == 0
    assert report == {
        "schemaVersion": 1,
        "ok": True,
        "platform": "linux",
        "adapterRuntime": "python",
        "desktopVersion": "4.0.0",
        "nativeRuntime": {"kind": "zcode-electron", "executable": str(zcode.bundle.electron), "source": "bundle"},
        "transport": "ACP -> ZCode app-server stdio",
        "desktopCodingPlanVerified": True,
        "planLabel": "GLM Coding Pro",
        "startPlanVerified": False,
        "accountDiagnostics": [],
        "permissions": "plan",
        "sessionStorage": "separate-from-desktop",
        "modelRequestsSent": 0,
        "generationVerified": False,
    }
    assert [headers["Authorization"] for path, headers, _ in service.seen if path == paths.CUSTOMER] == [TOKEN]
    assert zcode.sent("session/setMode")[-1]["mode"] == "plan"
    assert zcode.sent("session/send") == zcode.lab.model.requests == zcode.lab.processes() == []
    assert list(zcode.lab.folder.rglob("bb-native-*")) == []


def test_a_turn_survives_a_blip_in_the_token_exchange_and_not_a_refusal(zcode, service):
    service.lifetime = 20  # so that each request needs a new token
    thread = zcode.open().new()
    thread.choose("model", "Coding Plan · Z.ai / GLM-5")
    service.drops = 1
    assert thread.say("hello").text == "ok"
    service.drops = 2
    assert "the account lookup broke off" in thread.say("hello").error.message
    service.raw = {paths.ISSUE: (403, {}, b"")}
    assert "HTTP 403" in thread.say("hello").error.message
    assert zcode.answered(HEADERS)[-1]["headersApplied"] is False


def test_a_plan_that_could_not_be_checked_is_named_though_another_works(zcode, service):
    service.raw = {paths.CUSTOMER: (503, {}, b"")}
    thread = zcode.open().new()
    assert "Coding Plan is unavailable" in thread.wait(lambda updates: updates.notices)[0]


def test_a_plugins_command_needs_no_coding_plan_and_the_sign_in_can_be_elsewhere(zcode, service):
    service.data[paths.SUBSCRIPTIONS] = []
    moved = (zcode.store / "credentials.json").rename(zcode.lab.home / "cli-credentials.json")
    thread = zcode.open(env={"ZCODE_CREDENTIALS_FILE": str(moved)}).new()
    server = {"targetOrigin": "https://zcode.z.ai"}
    command = server | {"consumer": "plugin-command"}
    assert asks(zcode, thread, OFFICIAL_MCP, command, server, command | {"targetOrigin": "https://other.example"}) == [
        {"ok": True, "headers": {"Authorization": f"Bearer {JWT}"}},
        {"ok": False, "reason": "official_auth_plan_required"},
        {"ok": False, "reason": "official_mcp_origin_untrusted"},
    ]
    assert zcode.report("account-scope", env={"ZCODE_CREDENTIALS_FILE": "here.json"})[1]["scope"] == "unreadable"

"""The account service, on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.fakes.zcode.desktop import JWT, TOKEN

KEY_ID = "planted-key-id"
PROJECT_TOKEN = "planted-project-token"

CUSTOMER = "/api/biz/customer/getCustomerInfo"
KEYS = "/api/biz/v1/organization/org%2F2/projects/mine/api_keys"
ISSUE = f"{KEYS}/{KEY_ID}/access_tokens"
SUBSCRIPTIONS = "/api/biz/subscription/list"
LIMITS = "/api/monitor/usage/quota/limit"
BALANCE = "/api/v1/zcode-plan/billing/balance"

YEAR_2100 = 4102444800


def balance(**changes):
    amounts = {"total_units": "2000000", "used_units": 500000, "remaining_units": 1500000}
    row = {"plan_id": "p", "unit_type": "token", "meter": "model_usage", "capabilities": ["model:glm-5-turbo"]}
    return {
        "plans": [{"plan_id": "p", "status": "active", "ends_at": YEAR_2100}],
        "balances": [row | amounts | changes],
    }


class AccountService(ThreadingHTTPServer):
    """`data` holds the answer for each path. `raw` overrides it with a status, headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.raw = {}
        self.drops = 0  # how many of the next requests are cut off
        self.issued = 0
        self.lifetime = 600
        projects = [
            {"projectId": "team", "projectName": "默认项目", "projectType": "2"},
            {"projectId": "other", "projectName": "Other", "projectType": 1},
            {"projectId": "mine", "projectName": "我的默认项目", "projectType": 1},
        ]
        self.data = {
            CUSTOMER: {
                "organizations": [
                    {"organizationId": "org1", "organizationName": "Work", "projects": projects},
                    {"organizationId": "org/2", "organizationName": "默认机构", "projects": projects},
                ]
            },
            KEYS: [{"name": "mine", "apiKey": "not-this-one"}, {"name": "zcode-api-key", "apiKey": KEY_ID}],
            SUBSCRIPTIONS: [
                {"status": "EXPIRED", "inCurrentPeriod": False, "productName": "GLM Coding Lite"},
                {"status": "VALID", "inCurrentPeriod": True, "productName": "GLM Coding Pro"},
            ],
            LIMITS: {
                "limits": [
                    {"type": "TIME_LIMIT", "unit": 5, "number": 1, "percentage": 3},
                    {
                        "type": "TOKENS_LIMIT",
                        "unit": 3,
                        "number": 5,
                        "percentage": 12.5,
                        "nextResetTime": 1767323045000,
                    },
                    {"type": "CREDIT_LIMIT", "unit": 6, "number": 1, "percentage": 40},
                ]
            },
            BALANCE: balance(),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, authorization):
        if path in self.raw:
            return self.raw[path]
        project = f"{PROJECT_TOKEN}-{self.issued}"
        accepted = {BALANCE: [f"Bearer {JWT}"], SUBSCRIPTIONS: [project], LIMITS: [project], ISSUE: [f"Bearer {TOKEN}"]}
        if authorization not in accepted.get(path, [TOKEN, f"Bearer {TOKEN}"]):
            return 401, {}, b"{}"
        if path == ISSUE:
            self.issued += 1
            life = {"expiresIn": self.lifetime, "expiresAt": time.time() + self.lifetime}
            data = {"accessToken": f"{PROJECT_TOKEN}-{self.issued}", "tokenType": "Bearer", **life}
        else:
            data = self.data[path]
        return 200, {}, json.dumps({"data": data} | ({} if path == SUBSCRIPTIONS else {"code": 200})).encode()


class _Exchange(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        self.server.seen.append((path, self.headers, body))
        if self.server.drops:
            self.server.drops -= 1
            return
        status, headers, content = self.server.answer(path, self.headers["Authorization"])
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass

"""The account service's HTTP calls. No error or log line holds a URL, a header or a body: all three can hold keys."""

import json
import logging
import platform
import sys
import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import trio
from attrs import field, frozen

from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.zcode.account.credentials import Login
from acptree.runtimes.zcode.account.records import Data, Key, Subscription

# No variable or flag changes these: whoever could set it would be sent the user's tokens.
ORIGINS = {"zai": "https://api.z.ai", "bigmodel": "https://bigmodel.cn", "start": "https://zcode.z.ai"}

TIME_LIMIT_SECONDS = 15
MAX_BODY_BYTES = 1 << 20

_SYSTEMS = {"win32": "windows", "darwin": "macos"}
_ARCHITECTURES = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}


class Unavailable(Exception):
    """A plan cannot be used just now. The message says why."""


class Unreachable(Unavailable):
    """The network or the service failed, in a way that may pass by itself."""


@frozen
class Grant:
    """A short-lived Coding Plan token, good until `expires` (seconds since the epoch)."""

    token: str = field(repr=False)
    key_id: str = field(repr=False)
    expires: float
    plan_name: str


class Service:
    """One connection to the account service. Use it as an async context manager."""

    def __init__(self, login: Login, desktop_version: str) -> None:
        import httpx2

        if not (desktop_version and desktop_version.isascii() and desktop_version.isprintable()):
            raise Unavailable("ZCode's version is not known; set ZCODE_APP_VERSION")
        # These two log each URL, and response headers.
        for library in ("httpx2", "httpcore2"):
            logging.getLogger(library).setLevel(logging.WARNING)
        self._login = login
        self._version = desktop_version
        headers = {"User-Agent": f"{NAME}/{VERSION}", "Content-Type": "application/json"}
        try:
            self._client = httpx2.AsyncClient(headers=headers, timeout=None)
        except (ImportError, OSError, ValueError, httpx2.InvalidURL):
            raise Unavailable("the proxy or certificate variables of the environment cannot be used") from None

    async def __aenter__(self) -> "Service":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def grant(self) -> Grant:
        """Exchange the sign-in for a token of the user's own project, and check that it has a Coding Plan."""
        origin = ORIGINS[self._login.family]
        bearer = f"Bearer {self._login.token}"
        signed_in = bearer if self._login.family == "zai" else self._login.token
        customer, _ = await self._call("the account lookup", f"{origin}/api/biz/customer/getCustomerInfo", signed_in)
        organization, project = (quote(part, safe="") for part in _personal_project(customer))
        keys_url = f"{origin}/api/biz/v1/organization/{organization}/projects/{project}/api_keys"
        keys, _ = await self._call("the key lookup", keys_url, signed_in)
        key_id = next(
            (key.api_key.strip() for key in lenient(tuple[Key, ...], keys) if key.name == "zcode-api-key"), ""
        )
        if not key_id:
            raise Unavailable("the project has no key for ZCode; open the plan once in ZCode Desktop")

        asked = time.time()
        # The token is for ZCode's engine, which makes the model requests; the User-Agent says who fetches it.
        engine = {"clientType": "zcode", "clientVersion": self._version}
        url = f"{keys_url}/{quote(key_id, safe='')}/access_tokens"
        issued, _ = await self._call("the token request", url, bearer, body=engine)
        token, expires = _issued_token(issued, asked)

        url = f"{origin}/api/biz/subscription/list"
        subscriptions, _ = await self._call("the subscription lookup", url, token, needs_code=False)
        return Grant(token, key_id, expires, _coding_plan_name(subscriptions))

    async def limits(self, grant: Grant) -> Any:
        url = f"{ORIGINS[self._login.family]}/api/monitor/usage/quota/limit"
        return (await self._call("the quota lookup", url, grant.token))[0]

    async def balance(self, device: str) -> tuple[Any, float | None]:
        """Return the Start Plan's balances, and the service's clock."""
        machine = platform.machine().lower()
        headers = {
            "X-Device-Mid": device,
            "X-ZCode-App-Version": self._version,
            "X-Platform": f"{sys.platform}-{_ARCHITECTURES.get(machine, machine)}",
            "X-Os-Category": _SYSTEMS.get(sys.platform, "linux"),
            "X-Release-Channel": "stable",
            **dict.fromkeys(("X-Client-Language", "X-Client-Timezone", "X-Os-Version"), "unknown"),
        }
        url = f"{ORIGINS['start']}/api/v1/zcode-plan/billing/balance?app_version={quote(self._version, safe='')}"
        return await self._call("the balance lookup", url, f"Bearer {self._login.jwt}", headers=headers)

    async def _call(
        self,
        what: str,
        url: str,
        authorization: str,
        *,
        body: Json | None = None,
        headers: dict[str, str] | None = None,
        needs_code: bool = True,
    ) -> tuple[Any, float | None]:
        import httpx2

        headers = {**(headers or {}), "Authorization": authorization}
        content = bytearray()
        try:
            with trio.fail_after(TIME_LIMIT_SECONDS):
                async with self._client.stream("POST" if body else "GET", url, json=body, headers=headers) as response:
                    if not response.is_success:
                        kind = Unreachable if response.is_server_error or response.status_code == 429 else Unavailable
                        raise kind(f"the account service refused {what} (HTTP {response.status_code})")
                    async for chunk in response.aiter_bytes():
                        content += chunk
                        if len(content) > MAX_BODY_BYTES:
                            raise Unavailable(f"the answer to {what} is larger than the limit of 1 MiB")
        except trio.TooSlowError:
            raise Unreachable(f"the account service did not answer {what} in {TIME_LIMIT_SECONDS} s") from None
        except httpx2.ConnectError as error:
            if "CERTIFICATE" in str(error).upper():
                raise Unavailable("the account service cannot be reached (its certificate is not trusted)") from None
            raise Unreachable("the account service cannot be reached (no connection)") from None
        except httpx2.HTTPError as error:
            raise Unreachable(f"{what} broke off ({type(error).__name__})") from None
        return _open_envelope(what, content, needs_code), _clock(response.headers.get("Date", ""))


def _open_envelope(what: str, content: bytearray, needs_code: bool) -> Any:
    try:
        envelope = json.loads(content)
    except (ValueError, RecursionError):
        envelope = None
    if not isinstance(envelope, dict):
        raise Unavailable(f"the answer to {what} is not the JSON that was expected")
    code = str(envelope.get("code", None if needs_code else 0))
    if envelope.get("success") is False or code not in ("0", "200"):
        shown = f" (code {code})" if code.isdecimal() and len(code) < 10 else ""
        raise Unavailable(f"the account service refused {what}{shown}")
    return envelope.get("data")


def _clock(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None


def _personal_project(customer: Any) -> tuple[str, str]:
    """Find the user's own project.

    The service names what it made for the user "default organisation" and "default project", in Chinese.
    """
    candidates = [
        (organization, project)
        for organization in lenient(Data, customer).organizations
        for project in organization.projects
        if organization.organization_id and project.project_id and str(project.project_type) != "2"
    ]
    if not candidates:
        raise Unavailable("the account has no personal project")
    organization = max(candidates, key=lambda pair: "默认机构" in pair[0].organization_name)[0]
    projects = (project for owner, project in candidates if owner is organization)
    project = max(projects, key=lambda project: "默认项目" in project.project_name)
    return organization.organization_id, project.project_id


def _issued_token(issued: Any, asked: float) -> tuple[str, float]:
    match issued:
        case {"accessToken": str(token), "tokenType": "Bearer"} if issued.get("enable", True) is True:
            token = token.strip()
            data = lenient(Data, issued)
            expires = min(asked + (data.expires_in or 0), data.expires_at or 0) - 5
            if token and token.isascii() and token.isprintable() and expires > time.time():
                return token, min(expires, time.time() + 300)
    raise Unavailable("the account service issued no usable token")


def _coding_plan_name(subscriptions: Any) -> str:
    for subscription in lenient(tuple[Subscription, ...], subscriptions):
        name = subscription.product_name
        product = subscription.product_id
        current = subscription.status == "VALID" and subscription.in_current_period
        if current and "coding" in f"{name} {product}".lower():
            return name or product
    raise Unavailable("the account has no active individual Coding Plan")

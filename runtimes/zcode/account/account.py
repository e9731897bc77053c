"""The signed-in account, for one engine process. The engine has none of its own, and asks us for every token."""

import json
import os
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from attrs import frozen

from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient, named
from acptree.runtimes.zcode.account.credentials import Login, read_login, sha256
from acptree.runtimes.zcode.account.http import Grant, Service, Unavailable, Unreachable
from acptree.runtimes.zcode.account.quota import StartPlan
from acptree.runtimes.zcode.install.json_files import BadFile, read_object
from acptree.runtimes.zcode.install.locate import Install, store_folder
from acptree.runtimes.zcode.records import TokenRequest
from acptree.supervision.blocking import off_loop

CODING = "individual-coding-plan"
START = "start-plan"
PLAN_NAMES = {CODING: "Coding Plan", START: "Start Plan"}

OFFICIAL_MCP_ORIGINS = ("https://zcode.z.ai", "https://zcode.z.ai/")
RENEW_SECONDS = 30
# The engine retries a request for a token that is answered with this error. A refusal fails its turn.
NETWORK_ERROR = -32033


@frozen
class Provider:
    """A plan, as the engine's catalog lists it."""

    id: str = named("providerId")
    models: tuple[str, ...] = named("config.builtinModelIds", default=())
    access: str = named("config.access.type", default="")
    family: str = named("config.access.accountType", default="")
    plan: str = named("config.access.mode", default="")


@frozen
class Catalog:
    revision: Any = None
    providers: tuple[Provider, ...] = named("config.providerConfigRules.providerRules", default=())

    def provider(self, family: str, plan: str) -> Provider | None:
        wanted = ("zhipu-account", family, plan)
        return next(
            (each for each in self.providers if each.id and (each.access, each.family, each.plan) == wanted), None
        )


class Account:
    def __init__(self, install: Install) -> None:
        self.verified: dict[str, Provider] = {}
        self.diagnostics: list[str] = []
        self.unreached = False  # a plan that the user may have could not be checked
        self.grant: Grant | None = None
        self._install = install
        self._recent_grants: deque[Grant] = deque(maxlen=8)  # those before have long expired
        self._login: Login | None = None
        self._scope = os.urandom(32).hex()
        self._start_plan: StartPlan | None = None
        self._start_plan_expires = 0.0
        self._renewing = trio.Lock()

    async def sign_in(self) -> Login | None:
        """Return the sign-in that this account is bound to from now on."""
        self._login = await self._read_login()
        return self._login

    def secrets(self) -> list[str]:
        """Return the credentials that the engine may have been given."""
        granted = [value for grant in self._recent_grants for value in (grant.token, grant.key_id)]
        return [self._login.token, self._login.jwt, *granted] if self._login else []

    async def overlay(self) -> Json | None:
        """Check the plans, and say which exist in the engine's terms. What fails is only noted in `diagnostics`."""
        try:
            login = await self.sign_in()
            if login is None:
                return None
            path = self._install.catalog
            listed = read_object(path, 16 << 20, "Reinstall ZCode.") if path else None
        except BadFile as error:
            self.diagnostics.append(error.message)
            return None
        if not (path and listed):
            self.diagnostics.append(
                "ZCode's catalog of providers was not found; set ZCODE_BUILTIN_PROVIDER_CONFIG_FILE."
            )
            return None

        catalog = lenient(Catalog, listed)
        offered: dict[str, tuple[str, ...]] = {}

        async def verify(plan: str, provider: Provider) -> None:
            try:
                models = await self._models(plan, provider)
                if models:
                    self.verified[plan] = provider
                    offered[provider.id] = models
            except (Unavailable, BadFile) as error:
                self.diagnostics.append(unavailable(plan, error))
                if isinstance(error, Unreachable):
                    self.unreached = True

        async with trio.open_nursery() as nursery:
            for plan, credential in ((CODING, login.token), (START, login.jwt)):
                provider = catalog.provider(login.family, plan) if credential else None
                if provider:
                    nursery.start_soon(verify, plan, provider)
        self.diagnostics.sort()
        if not offered:
            return None
        revision = catalog.revision if isinstance(catalog.revision, str) else json.dumps(catalog.revision)
        access = {"type": "zhipu-account", "entitled": True}
        return {
            "revision": f"acptree:{uuid.uuid4()}",
            # The engine names its catalog by the hash of the path, not of the content.
            "basedOnZCodeBuiltinRevision": f"zcode-builtin:{revision}:{sha256(path).hex()}",
            "providers": {name: {"access": access, "builtinModelIds": offered[name]} for name in sorted(offered)},
            "states": {name: {"availability": "available", "entitled": True, "current": True} for name in offered},
        }

    async def authorize(self, asked: TokenRequest, cwd: str) -> Json:
        """Return the answer to the engine's request for a token, which comes before each call to an account model."""
        plan = asked.plan
        try:
            login = await self._same_login()
            provider = self.verified.get(plan)
            chosen = asked.model
            if provider is None:
                raise Unavailable("it was not verified when the thread was opened")
            if not (
                chosen
                and asked.provider_id == chosen.provider == provider.id
                and asked.family == login.family
                and asked.workspace == cwd
                and asked.expected_account_scope in (None, self._scope)
            ):
                raise Unavailable("ZCode asked on behalf of another account, provider or workspace")
            if self.grant and asked.rejected_project_token_fingerprint == sha256(self.grant.token).hex():
                self.grant = None
            if chosen.model not in (await self._models(plan, provider) if plan == START else provider.models):
                raise Unavailable(f"it does not cover {chosen.model}, or its balance is used up")
            if plan == START:
                return {"headersApplied": True, "requestAuth": {"apiKey": login.jwt}}
            grant = await self.coding_grant()
            auth = {"apiKey": grant.token, "apiKeyId": grant.key_id, "accountScope": self._scope}
            return {"headersApplied": True, "requestAuth": auth}
        except Unreachable as error:
            raise RpcError(NETWORK_ERROR, unavailable(plan, error)) from None
        except (Unavailable, BadFile) as error:
            return {"headersApplied": False, "errorMessage": unavailable(plan, error)}

    async def official_mcp(self, asked: TokenRequest, cwd: str) -> Json:
        """Return the headers for Z.ai's own MCP servers, and for no other."""
        if asked.target_origin not in OFFICIAL_MCP_ORIGINS:
            return {"ok": False, "reason": "official_mcp_origin_untrusted"}
        # A plugin's command needs only to know who the user is.
        needs_plan = asked.consumer != "plugin-command"
        has_plan = CODING in self.verified
        if needs_plan and not has_plan:
            return {"ok": False, "reason": "official_auth_plan_required"}
        try:
            if has_plan:
                await self.coding_grant()
        except (Unavailable, BadFile):
            has_plan = False
        login = None
        with suppress(Unavailable, BadFile):
            login = await self._same_login()
        ours = asked.workspace == cwd
        if not (login and login.jwt and ours and (has_plan or not needs_plan)):
            return {"ok": False, "reason": "official_auth_unavailable"}
        plan = {"X-Bigmodel-Authorization": f"Bearer {login.token}", "Bigmodel-Target-Type": "PERSONAL"}
        return {"ok": True, "headers": {"Authorization": f"Bearer {login.jwt}", **(plan if has_plan else {})}}

    async def coding_grant(self) -> Grant:
        async with self._renewing:
            if self.grant is None or self.grant.expires < time.time() + RENEW_SECONDS:
                async with self.service() as service:
                    grant = await service.grant()
                self._recent_grants.append(grant)
                self.grant = grant
            return self.grant

    async def start_plan(self) -> StartPlan:
        if self._start_plan is None or self._start_plan_expires <= time.time():
            path = os.path.join(store_folder(self._install.machine), "telemetry-state.json")
            match read_object(path, 1 << 20, "Open ZCode Desktop once."):
                case {"deviceMid": str(given)} if (
                    given.strip() and given.strip().isascii() and given.strip().isprintable()
                ):
                    device = given.strip()
                case _:
                    raise Unavailable(f"{path} names no device; open ZCode Desktop once")
            async with self.service() as service:
                balances = await service.balance(device)
            self._start_plan = StartPlan.parse(*balances)
            self._start_plan_expires = time.time() + self._start_plan.good_for
        return self._start_plan

    @asynccontextmanager
    async def service(self) -> AsyncIterator[Service]:
        """Return the service, for as long as the user stays signed in as they were."""
        login = await self._same_login()
        # Loading the HTTP client and its certificates takes long enough to stall other threads' output.
        async with await off_loop(Service, login, self._install.version()) as service:
            yield service
        await self._same_login()

    async def _models(self, plan: str, provider: Provider) -> tuple[str, ...]:
        """Return the models that the plan pays for just now."""
        if plan == START:
            return (await self.start_plan()).models(provider.models)
        await self.coding_grant()
        return provider.models

    async def _same_login(self) -> Login:
        login = await self._read_login()
        if login is None:
            raise Unavailable("ZCode Desktop is signed out")
        if login != self._login:
            raise Unavailable("the sign-in has changed; type /restart to use the new one")
        return login

    async def _read_login(self) -> Login | None:
        return await off_loop(read_login, self._install.machine, abandon=True)


def unavailable(plan: str, cause: Exception) -> str:
    return f"{PLAN_NAMES.get(plan, 'That plan')} is unavailable: {str(cause).removesuffix('.')}."

"""The `usage` report: one plan's quota, straight from the account service. No engine is started."""

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.zcode.account.account import CODING, PLAN_NAMES, START, Account, unavailable
from acptree.runtimes.zcode.account.http import Unavailable
from acptree.runtimes.zcode.account.quota import coding_windows
from acptree.runtimes.zcode.install.json_files import BadFile
from acptree.runtimes.zcode.install.locate import find_install

PLANS = {"coding": CODING, "start": START}


async def usage(machine: Machine, entry: str | None, plan_name: str) -> Json:
    plan = PLANS[plan_name]
    report: Json = {"status": "ok", "plan": None, "accountEmail": None, "planLabel": PLAN_NAMES[plan]}
    try:
        account = Account(find_install(machine, entry))
    except Failure:
        return report | {"status": "not_installed"}
    try:
        login = await account.sign_in()
        if login is None or not (login.token if plan == CODING else login.jwt):
            return report | {"status": "unauthenticated"}
        if plan == START:
            start = await account.start_plan()
            return report | {"planLabel": start.label, "windows": start.windows()}
        grant = await account.coding_grant()
        report["planLabel"] = grant.plan_name
        async with account.service() as service:
            return report | {"windows": coding_windows(await service.limits(grant))}
    except (Unavailable, BadFile) as error:
        return report | {"status": "error", "message": unavailable(plan, error)}

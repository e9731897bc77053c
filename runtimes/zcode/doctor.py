"""The `--doctor` report: it opens a real session in plan mode, sends no prompt, and leaves nothing behind."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import trio

from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.errors import as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Report
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode.account.account import CODING, START
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.engine import ZCodeEngine
from acptree.runtimes.zcode.store import Binding
from acptree.supervision.actor import Actor, root_cause, supervising
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch


class _Unguarded:
    """The gate and the spending of a session that has no rule and no limit, and in which no call is made."""

    mode = Mode.FULL
    keeps_mode = False
    guarded = False
    sandbox = None
    budget = None
    left = None

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None: ...

    async def denial(self, call: Call) -> str | None: ...

    async def deny_rules(self) -> list[str]:
        return []

    async def passes(self, call: Call) -> bool:
        return True

    def may_spend(self) -> bool:
        return True


class _Unattended:
    """A session with no editor: it shows nothing and allows nothing."""

    has_forms = False
    is_durable = False
    controller = None
    exit_seconds = 0
    time_limit = None
    spending = _Unguarded()

    def __init__(self, actor: Actor) -> None:
        self.actor = actor

    def warn_late(self, text: str) -> None:
        pass

    @property
    def files(self) -> NoReturn:
        raise NotImplementedError("ZCode's tools do not wait for us")

    def spawn(self, launch: Launch) -> ChildProcess:
        return ChildProcess(self.actor, "zcode", launch)

    def adopt(self, launch: Launch) -> None: ...

    def writes(self, thread_id: str) -> None: ...

    def bridge(self) -> NoReturn:
        raise NotImplementedError("ZCode connects to MCP servers itself")

    def delegation(self) -> NoReturn:
        raise NotImplementedError("ZCode delegates through `acptree mcp`")

    @property
    def permission(self) -> Mode:
        return Mode.PLAN

    def gate(self, widest: Mode | None, stored_as: str | None, *, attended: bool = True) -> _Unguarded:
        return _Unguarded()

    def send(self, report: Report) -> None: ...

    async def pace(self) -> None: ...

    async def permit(self, question: Permission) -> str | None: ...

    async def fill(self, question: Form) -> dict[str, Any] | None: ...


async def examine(config: ZCodeConfig, cwd: str) -> Json:
    """Return the report's findings. Raises Failure if no session can be opened."""
    install, runtime, env = await off_loop(config.locate, abandon=True)
    try:
        with tempfile.TemporaryDirectory(prefix="acptree-doctor-") as scratch:
            binding = Binding.create(Path(scratch), cwd)
            try:
                async with supervising("doctor", "zcode") as actor, trio.open_nursery() as nursery:
                    engine = ZCodeEngine(_Unattended(actor), config, binding, Workspace(cwd))
                    await nursery.start(engine.run, Start.NEW)
                    process = engine.running()
                    nursery.cancel_scope.cancel()
            finally:
                binding.release()
    except Exception as error:
        raise as_failure(root_cause(error)) from None
    account = process.account
    models = process.options.models.values()
    return {
        "ok": bool(models),
        "platform": install.machine.platform,
        "adapterRuntime": "python",
        "desktopVersion": env["ZCODE_APP_VERSION"],
        "nativeRuntime": runtime._asdict(),
        "transport": "ACP -> ZCode app-server stdio",
        "desktopCodingPlanVerified": CODING in account.verified,
        "planLabel": account.grant and account.grant.plan_name,
        "startPlanVerified": START in account.verified,
        "accountDiagnostics": account.diagnostics,
        "models": [{"id": model.choice.value, "name": model.choice.name} for model in models],
        "permissions": "plan",
        "sessionStorage": "separate-from-desktop",
        "modelRequestsSent": 0,
        "generationVerified": False,
    }

"""The commands of `acptree zcode` that print one line of JSON. Clients poll some, so each imports little."""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.install.json_files import BadFile
from acptree.runtimes.zcode.install.locate import Install, find_install

RUNTIME = "python"


def report(command: str, config: ZCodeConfig, plan: str) -> int | Callable[[], Awaitable[int]]:
    try:
        match command:
            case "version":
                return _show(name=NAME, version=VERSION, runtime=RUNTIME)
            case "runtime-info":
                return _show(version=VERSION, runtime=RUNTIME, cliPath=_own_path(), revision=VERSION)
            case "inventory":
                return _inventory(config)
            case "account-scope":
                return _show(scope=_scope(config))
            case "usage":
                return partial(_usage, config, plan)
            case _:
                return partial(_doctor, config)
    except (Failure, OSError) as error:
        return fail(str(error))


def fail(message: str) -> int:
    """Report a failure.

    A program reads the JSON. An editor shows only standard error, and a person at a terminal sees both.
    """
    _print({"ok": False, "error": message, "modelRequestsSent": 0})
    if not sys.stdout.isatty():
        _explain(message)
    return 1


def _print(value: dict[str, Any]) -> None:
    print(json.dumps(value, separators=(",", ":")), flush=True)


def _show(**facts: Any) -> int:
    _print({"schemaVersion": 1, **facts})
    return 0


def _explain(message: str) -> None:
    print(f"{NAME} zcode: {message}", file=sys.stderr)


def _own_path() -> str:
    """Return an executable that takes these same arguments, since clients run it again."""
    import sysconfig

    name = "acptree-zcode.exe" if sys.platform == "win32" else "acptree-zcode"
    beside = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), name)
    return beside if os.path.isfile(beside) else os.path.join(sysconfig.get_path("scripts"), name)


def _installed(config: ZCodeConfig) -> Install | None:
    try:
        return find_install(config.machine, config.entry)
    except Failure as failure:
        _explain(failure.message)
        return None


def _inventory(config: ZCodeConfig) -> int:
    install = _installed(config)
    if install is None:
        return _show(installed=False)
    runtime = install.runtime(config.node)._asdict()
    return _show(installed=True, nativeEntry=install.entry, desktopVersion=install.version(), nativeRuntime=runtime)


def _scope(config: ZCodeConfig) -> str:
    from acptree.runtimes.zcode.account.credentials import read_login

    if _installed(config) is None:
        return "not-installed"
    try:
        login = read_login(config.machine)
    except BadFile as error:
        _explain(error.message)
        return "unreadable"
    return login.scope if login else "signed-out"


async def _usage(config: ZCodeConfig, plan: str) -> int:
    from acptree.runtimes.zcode.usage import usage

    try:
        _print(await usage(config.machine, config.entry, plan))
    except (Failure, OSError) as error:
        return fail(str(error))
    return 0


async def _doctor(config: ZCodeConfig) -> int:
    from acptree.runtimes.zcode.doctor import examine

    try:
        findings = await examine(config, os.getcwd())
    except (Failure, OSError) as error:
        return fail(str(error))
    _show(**findings)
    return 0 if findings["ok"] else 1

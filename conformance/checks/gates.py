"""Features that a client has to opt in to. The same tour is given to a client that does, and to one that does not."""

from collections.abc import Callable
from typing import Any

from acptree.conformance.check import MUST, Check, Level, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import bare_tour, everything, expect_none
from acptree.conformance.verdicts import need

CAPABILITIES = "initialization#client-capabilities"


def _gate(name: str, what: str, uses: Callable[[Line], object], *, v2: Level | None = None) -> Check:
    async def judge(context: CheckContext) -> None:
        bare = (await bare_tour(context)).thread.link
        expect_none((f"A client that did not opt in got {what}", line) for line in bare.wire.heard() if uses(line))
        sent = any(uses(line) for link in await everything(context) for line in link.wire.heard())
        need(sent, f"the agent did not send {what} even to a client that opted in")

    judge.__doc__ = f"Only a client that opted in gets {what}."
    return check(f"gates.{name}", CAPABILITIES, v1=MUST, v2=v2, phase="last")(judge)


def _has(items: Any, kind: str) -> bool:
    return any(item.get("type") == kind for item in objects(items))


def _subagent(line: Line) -> bool:
    return line.kind.startswith(("subagent_", "session_message")) or _has(line.update.get("content"), "session")


notices = _gate("notices", "notices", lambda line: line.kind == "notice")
compaction = _gate("compaction", "compaction updates", lambda line: line.kind.startswith("compaction_"))
plans = _gate("plans", "plan_update or plan_removed", lambda line: line.kind in ("plan_update", "plan_removed"))
subagents = _gate("subagents", "subagent updates", _subagent)
files = _gate("files", "fs requests", lambda line: (line.method or "").startswith("fs/"))
booleans = _gate(
    "booleans", "boolean config options", lambda line: _has(dig(line.update or line.result, "configOptions"), "boolean")
)
forms = _gate("elicitation", "elicitations", lambda line: line.method == "elicitation/create", v2=MUST)
terminal_login = _gate(
    "terminal-login", "terminal login methods", lambda line: _has(dig(line.result, "authMethods"), "terminal"), v2=MUST
)


@check("gates.terminals", "terminals#checking-support", v1=MUST)
async def terminals(context: CheckContext) -> None:
    """A client without the terminal capability is not asked to run a command."""
    context.tool("shell")
    lines = (await bare_tour(context)).thread.link.wire.heard()
    expect_none(
        (f"The client got {line.method}", line) for line in lines if (line.method or "").startswith("terminal/")
    )

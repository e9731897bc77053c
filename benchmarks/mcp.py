"""What the MCP bridge adds to a tool call and to a thread without servers, and what continuing a delegation saves."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from acptree.conformance.model import Call, Request, Step, Text
from benchmarks.table import Row, take_turns
from tests.support.lab import FAKES
from tests.support.world import ACPTREE, PI, Client, Program, World, pss_mb, since, world

CALLS = 60
SERVER = [sys.executable, "-S", str(FAKES / "mcp/lean.py")]

# Times each call inside pi, from just before its tool runs until just after, in the same way on both routes.
STOPWATCH = """
import { appendFileSync } from "node:fs";
export default function (pi) {
  let began;
  pi.on("tool_call", () => void (began = performance.now()));
  pi.on("tool_result", ({ isError }) => appendFileSync("times", `${isError ? "none" : performance.now() - began} `));
}
"""
DIRECT = """
export default (pi) => pi.registerMcpServer("lean", { command: %s, args: %s, exposure: "direct" });
"""


def keep_calling(request: Request) -> list[Step]:
    return [Call("mcp__lean__whoami")] if len(request.results) < CALLS else [Text("done")]


def median_call(place: World) -> dict[str, float]:
    file = place.project / "times"
    times = list(map(float, file.read_text().split()))
    file.unlink()
    assert len(times) == CALLS
    return {"ms": statistics.median(times)}


def bridged(place: World, stopwatch: Path) -> dict[str, float]:
    with Client([ACPTREE, "pi", "--mcp", "--no-spare", "--", "-e", str(stopwatch)], place) as client:
        servers = [{"name": "lean", "command": SERVER[0], "args": SERVER[1:], "env": []}]
        client.prompt(client.new(mcpServers=servers), "call")
    return median_call(place)


def direct(place: World, stopwatch: Path) -> dict[str, float]:
    extension = place.home / "direct.mjs"
    extension.write_text(DIRECT % (json.dumps(SERVER[0]), json.dumps(SERVER[1:])))
    with Program([PI, "--mode", "rpc", "-e", str(stopwatch), "-e", str(extension)], place) as pi:
        pi.send({"type": "prompt", "message": "call"})
        pi.until(lambda record: record["type"] == "agent_settled")
    return median_call(place)


def first_answer(place: World, *flags: str) -> dict[str, float]:
    with Client([ACPTREE, "pi", "--no-spare", *flags], place) as client:
        client.prompt(client.new(), "hello")
        return {"ms": since(client.launched), "MB": pss_mb(client.own())}


def delegations(place: World) -> dict[str, float]:
    agents = {"helper": {"command": ACPTREE, "args": ["pi", "--no-spare"]}}
    found = {}
    session = None
    with Program([ACPTREE, "mcp"], place, {"PI_ACP_EXTRA_AGENTS": json.dumps(agents)}) as server:

        def call(method: str, **params: object) -> dict:
            server.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            return server.until(lambda message: "id" in message)["result"]

        call("initialize", protocolVersion="2025-06-18", capabilities={})
        for which in ("first", "continued"):
            began = time.perf_counter()
            result = call("tools/call", name="helper", arguments={"prompt": "hello", "session": session})
            found[which] = since(began)
            session = result["structuredContent"]["session"]
            assert not result["isError"]
    return found


def pi_start(place: World, *flags: str) -> dict[str, float]:
    with Program([PI, "--mode", "rpc", *flags], place) as pi:
        pi.send({"type": "get_state"})
        pi.until(lambda record: record["type"] == "response")
        return {"ms": since(pi.launched)}


def rows(rounds: int) -> Iterator[Row]:
    def compare(**sides: Callable[[], dict[str, float]]) -> list[dict[str, float]]:
        return list(take_turns(rounds, sides).values())

    with world() as place:
        place.script["call"] = [keep_calling] * (CALLS + 1)
        stopwatch = place.home / "stopwatch.mjs"
        stopwatch.write_text(STOPWATCH)
        ours, theirs = compare(ours=partial(bridged, place, stopwatch), theirs=partial(direct, place, stopwatch))
        yield Row("An MCP tool call", "ms", ours["ms"], "pi's own MCP", theirs["ms"], "under 3 ms more", plus=3)

        on, off = compare(on=partial(first_answer, place, "--mcp"), off=partial(first_answer, place))
        for unit, measure in (("ms", "Launch to first answer"), ("MB", "Adapter memory")):
            goal = "the same, within 3%"
            yield Row(f"{measure} with --mcp and no servers", unit, on[unit], "without", off[unit], goal, at_most=1.03)

        [found] = compare(both=partial(delegations, place))
        yield Row("A continued delegation", "ms", found["continued"], "a first one", found["first"], "5x", at_most=0.2)

        setup = [ACPTREE, "setup", "pi-extension", "--project"]
        subprocess.run(setup, env=place.env, cwd=place.project, check=True, capture_output=True)
        extension = (place.project / ".pi/extensions/acptree-delegation.js").rename(place.home / "delegation.js")
        loaded, bare = compare(loaded=partial(pi_start, place, "-e", str(extension)), bare=partial(pi_start, place))
        yield Row("pi's start with the delegation extension", "ms", loaded["ms"], "without", bare["ms"])

"""Runs checks against an agent, in each ACP version that it speaks."""

import logging
import shlex
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack

import trio

from acptree.conformance.bench import Bench
from acptree.conformance.check import Check, Failed, Phase, Skipped
from acptree.conformance.lab import Target, open_lab
from acptree.conformance.plan import Planned
from acptree.conformance.results import Outcome, Report, Result, excerpt, printable
from acptree.conformance.wire import dig
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.websocket import public_form

log = logging.getLogger(__name__)


async def run_suite(
    target: Target,
    plan: Sequence[Planned],
    baseline: Collection[str] = (),
    on_result: Callable[[Result], None] = lambda result: None,
) -> Report:
    started = time.monotonic()
    results: dict[tuple[str, int], Result] = {}

    def record(check: Check, version: int, ending: str | Exception | None) -> None:
        results[check.id, version] = _result(check, version, ending, baseline)
        on_result(results[check.id, version])

    async def judge(check: Check, bench: Bench) -> None:
        async with lab.slots:
            try:
                ending: str | Exception | None = await check.judge(bench)
            except Exception as error:
                ending = error
        record(check, bench.version, ending)

    def due(phase: Phase) -> list[tuple[Check, Bench]]:
        return [(c, benches[version]) for c, version in plan if c.phase == phase and version in lab.versions]

    async with open_lab(target) as lab, AsyncExitStack() as stack:
        benches = {version: Bench(lab, version) for version in sorted({version for _, version in plan})}
        obstacles: dict[int, Failed] = {}
        for version, bench in benches.items():
            await stack.enter_async_context(bench.lasting)
            try:
                await _greet(bench)
                lab.versions.append(version)
            except Failed as failure:
                obstacles[version] = failure
                if not lab.versions and not any(link.wire.lines[0].answer for link in bench.links):
                    obstacles = dict.fromkeys(benches, failure)  # it does not run, so another version will not help
                    break
        for check, version in plan:
            if obstacle := obstacles.get(version):
                reason = f"the agent does not speak ACP v{version}" if lab.versions else "the agent did not start"
                judged = check.id == "initialize.answers" and not lab.versions
                record(check, version, obstacle if judged else Skipped(reason))
        for check, bench in due("alone"):
            await judge(check, bench)
        async with trio.open_nursery() as watchers:
            for check, bench in due("last"):
                watchers.start_soon(judge, check, bench)
            async with trio.open_nursery() as others:
                for check, bench in due("together"):
                    others.start_soon(judge, check, bench)
            for bench in benches.values():
                bench.others_done.set()

    shown = public_form(target.url) if target.url else shlex.join(target.command)
    return Report(
        agent=printable(_name(benches[lab.versions[0]]) if lab.versions else "", 80) or printable(shown, 80),
        target=printable(shown),
        suite=f"{NAME} {VERSION}",
        versions=tuple(lab.versions),
        seconds=round(time.monotonic() - started, 1),
        checks=tuple(results[check.id, version] for check, version in plan),
        error=None if lab.versions else printable(str(next(iter(obstacles.values())))),
    )


async def _greet(bench: Bench) -> None:
    hello = (await bench.shared()).hello
    if (answered := dig(hello.result, "protocolVersion")) != bench.version:
        await bench.lasting.aclose()
        raise Failed(f"Asked for ACP version {bench.version}, the agent answered {answered!r}.", hello.request, hello)


def _name(bench: Bench) -> str:
    info = dig(bench.links[0].hello.result, "agentInfo" if bench.version == 1 else "info")
    return " ".join(str(dig(info, key)) for key in ("name", "version") if dig(info, key))


def _result(check: Check, version: int, ending: str | Exception | None, baseline: Collection[str]) -> Result:
    outcome, wire = Outcome.SKIP, tuple[str, ...]()
    match ending:
        case str() | None:
            outcome, detail = Outcome.PASS, ending or ""
        case Failed() if ending.owner in (None, check.id):
            outcome, detail, wire = Outcome.FAIL, str(ending), excerpt(ending.lines)
        case Failed():
            detail = f"a step that {ending.owner} covers went wrong first: {ending}"
        case Skipped():
            detail = str(ending)
        case _:
            log.debug("%s could not be judged", check.id, exc_info=ending)
            detail = f"the suite could not make sense of the agent's messages ({ending!r})"
    known = f"{check.id}@v{version}" in baseline
    level = check.levels[version]
    return Result(check.id, version, level, outcome, check.rule, check.spec(version), printable(detail), wire, known)

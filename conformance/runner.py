"""Runs checks against an agent, in each ACP version that it speaks."""

import logging
import shlex
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, suppress

import trio

from acptree.conformance.check import Check
from acptree.conformance.client.recording import dig
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.environment import Environment, Target, open_environment
from acptree.conformance.results import Outcome, Report, Result, excerpt, printable, printable_lines
from acptree.conformance.selection import Planned, select
from acptree.conformance.verdicts import Failed, Skipped, expect
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.transport.websocket import public_form

log = logging.getLogger(__name__)


ONLY_ALONE = "passed in a process of its own, but not beside other threads:"

Ending = str | Exception | None
Record = Callable[[Check, int, Ending], None]


async def run_suite(
    target: Target,
    plan: Sequence[Planned],
    baseline: Collection[str] = (),
    on_result: Callable[[Result], None] = lambda result: None,
    *,
    whole_traffic: bool = True,
) -> Report:
    """Run the planned checks against an agent, and return the report.

    Without `whole_traffic`, the checks that read all messages get only the plan's, which is less strict.
    """
    started = time.monotonic()
    results: dict[tuple[str, int], Result] = {}

    def record(check: Check, version: int, ending: Ending) -> None:
        results[check.id, version] = _result(check, version, ending, baseline)
        on_result(results[check.id, version])

    async with open_environment(target) as environment, AsyncExitStack() as whole_run:
        if target.end_threads:
            # The process that holds such threads starts in the tree of the first agent process that needs it, and would
            # be swept with that tree. So this first connection stays open for the whole run.
            with suppress(Failed):
                await whole_run.enter_async_context(CheckContext(environment, 1).connect())
        contexts = {version: CheckContext(environment, version) for version in sorted({version for _, version in plan})}
        obstacles = await _greet(environment, contexts)
        for check, version in plan:
            obstacle = obstacles.get(version)
            if obstacle:
                reason = (
                    f"the agent does not speak ACP v{version}" if environment.versions else "the agent did not start"
                )
                judged = check.id == "initialize.answers" and not environment.versions
                record(check, version, obstacle if judged else Skipped(reason))
        spoken = [(check, contexts[version]) for check, version in plan if version in environment.versions]
        for check, context in spoken:
            if check.phase == "alone":
                record(check, context.version, await _judge(check, context))
        async with trio.open_nursery() as nursery:
            for version in environment.versions:
                checks = [check for check, context in spoken if context.version == version]
                others = [check for check, _ in select([f"@v{version}"]) if whole_traffic and check not in checks]
                nursery.start_soon(_judge_version, checks, others, contexts[version], record)

    shown = public_form(target.url) if target.url else shlex.join(target.command)
    return Report(
        agent=printable(_name(contexts[environment.versions[0]]) if environment.versions else "", 80)
        or printable(shown, 80),
        target=printable(shown),
        suite=f"{NAME} {VERSION}",
        versions=tuple(environment.versions),
        seconds=round(time.monotonic() - started, 1),
        checks=tuple(results[check.id, version] for check, version in plan),
        error=None if environment.versions else printable_lines(str(next(iter(obstacles.values())))),
    )


async def _greet(environment: Environment, contexts: dict[int, CheckContext]) -> dict[int, Failed]:
    """Find out which versions the agent speaks, and return what stands in the way of the others."""
    obstacles = {}
    for version, context in contexts.items():
        try:
            hello = (await context.shared()).hello
            answered = dig(hello.result, "protocolVersion")
            detail = f"Asked for ACP version {version}, the agent answered {answered!r}."
            expect(answered == version, detail, hello.request, hello)
            environment.versions.append(version)
        except Failed as failure:
            await context.release()
            obstacles[version] = failure
            if not environment.versions and not any(link.wire.lines[0].answer for link in context.links):
                return dict.fromkeys(contexts, failure)  # it does not run, so another version will not help
    return obstacles


async def _judge_version(checks: list[Check], others: list[Check], context: CheckContext, record: Record) -> None:
    """Judge the checks of one version.

    A check that reads all messages must see the same ones whichever were chosen, so `others` run for their traffic.
    More traffic cannot undo a failure, so they run only if such a check has yet to find one.
    """
    await _judge_together([check for check in checks if check.phase == "together"], context, record)
    readers = [check for check in checks if check.phase == "last"]
    others = [check for check in others if check.phase != "last"]
    undecided: list[Check] = []

    async def read(check: Check) -> None:
        ending = await _judge(check, context)
        if others and not (isinstance(ending, Failed) and ending.owner in (None, check.id)):
            undecided.append(check)
        else:
            record(check, context.version, ending)

    await _each(read, readers)
    if undecided:
        await _judge_together(others, context, lambda check, version, ending: None)
        others = []
        await _each(read, undecided)
    await context.release()


async def _judge_together(together: list[Check], context: CheckContext, record: Record) -> None:
    """Judge checks side by side.

    What goes wrong in a shared process may be another check's doing, so that check is tried again in a process of its
    own.
    """
    doubts: dict[str, Exception] = {}

    async def first_try(check: Check) -> None:
        ending = await _judge(check, context)
        if len(together) > 1 and isinstance(ending, Exception) and _in_doubt(ending, context):
            doubts[check.id] = ending
        else:
            record(check, context.version, ending)

    async def second_try(check: Check) -> None:
        ending = await _judge(check, context)
        doubt = doubts.get(check.id)
        if isinstance(doubt, Failed) and doubt.owner in (None, check.id) and not isinstance(ending, Exception):
            ending = f"{ONLY_ALONE} {doubt}"
        record(check, context.version, ending)

    await _each(first_try, together)
    if doubts:
        await context.release()
        context.isolate()
        await _each(second_try, [check for check in together if check.id in doubts])


def _in_doubt(ending: Exception, context: CheckContext) -> bool:
    if any(link.wire.flooded for link in context.links):
        return False
    if any(link.stalls or link.ended for link in context.pooled):
        return True
    return isinstance(ending, Failed) and any(
        line in link.wire.lines for link in context.pooled for line in ending.lines
    )


async def _each(work: Callable[[Check], Awaitable[None]], checks: list[Check]) -> None:
    async with trio.open_nursery() as nursery:
        for check in checks:
            nursery.start_soon(work, check)


async def _judge(check: Check, context: CheckContext) -> Ending:
    async with context.environment.slots:
        try:
            return await check.judge(context)
        except Exception as error:
            return error
        finally:
            await context.release(trio.lowlevel.current_task())


def _name(context: CheckContext) -> str:
    info = dig(context.first.hello.result, "agentInfo" if context.version == 1 else "info")
    return " ".join(str(dig(info, key)) for key in ("name", "version") if dig(info, key))


def _result(check: Check, version: int, ending: Ending, baseline: Collection[str]) -> Result:
    outcome = Outcome.SKIP
    wire = tuple[str, ...]()
    match ending:
        case str() | None:
            outcome = Outcome.PASS
            detail = ending or ""
        case Failed() if ending.owner in (None, check.id):
            outcome = Outcome.FAIL
            detail = str(ending)
            wire = excerpt(ending.lines)
        case Failed():
            detail = f"a step that {ending.owner} covers went wrong first: {ending}"
        case Skipped():
            detail = str(ending)
        case _:
            log.debug("%s could not be judged", check.id, exc_info=ending)
            detail = f"the suite could not make sense of the agent's messages ({ending!r})"
    known = f"{check.id}@v{version}" in baseline
    level = check.levels[version]
    return Result(
        check.id, version, level, outcome, check.rule, check.spec(version), printable_lines(detail), wire, known
    )

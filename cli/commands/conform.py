"""`acptree conform`: judge any ACP agent against the specification."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio

from acptree.cli.parser import Parser, split_command
from acptree.cli.tokens import add_token_flag, given_token
from acptree.conformance.fixtures.environment import Target
from acptree.conformance.profile import BadProfile, built_in_names, load_profile
from acptree.conformance.reports import terminal
from acptree.conformance.reports.junit import to_junit
from acptree.conformance.reports.page import to_html
from acptree.conformance.reports.stored import read_report, to_json
from acptree.conformance.results import Report
from acptree.conformance.runner import run_suite
from acptree.conformance.selection import read_baseline, select
from acptree.runtimes.interface.settings import Options, seconds

T = TypeVar("T")


def make_parser() -> Parser:
    parser = Parser(
        "conform",
        "Judge any ACP agent against versions 1 and 2 of the specification.\n"
        "Exit status: 0 conformant, 1 not conformant, 2 misuse or an agent that cannot start.",
        "acptree conform --profile pi --html report.html -- acptree pi --mcp",
        "[options] (-- COMMAND ... | --url URL)",
    )
    add = parser.add_argument
    add("--url", help="judge an agent at a ws:// or wss:// URL; a COMMAND, if given too, starts that server")
    add_token_flag(parser)
    add(
        "--profile",
        metavar="NAME",
        help=f"use a scratch home and a scripted model: {', '.join(built_in_names())}, or a TOML file",
    )
    add("--live", action="store_true", help="without a profile, send a few prompts to the agent's real model")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="give the agent this variable as well")
    add(
        "--end-threads",
        metavar="COMMAND",
        help="the agent's threads outlive their editor on purpose, and this command ends them all",
    )
    add("--cwd", metavar="FOLDER", help="open sessions in this folder of a remote agent's machine")
    add(
        "--only",
        action="append",
        default=[],
        metavar="NAMES",
        help="ids, areas, levels or globs, as in cancel,wire.*@v2",
    )
    add("--list", action="store_true", help="list the checks and how much of the spec they cover, and run none")
    add("--baseline", type=Path, metavar="FILE", help="known failures: a list of ids, or an earlier .json report")
    add("--json", type=Path, metavar="FILE", help="write the report as JSON")
    add("--junit", type=Path, metavar="FILE", help="write the report as JUnit XML")
    add("--html", type=Path, metavar="FILE", help="write the report as one self-contained page")
    add(
        "--compare",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="set these --json reports side by side in --html",
    )
    add("--timeout", type=seconds, default=30.0, metavar="TIME", help="the longest wait for one answer (default 30)")
    add(
        "--jobs",
        type=int,
        default=min(8, 2 * (os.cpu_count() or 1)),
        metavar="N",
        help="checks at a time (default %(default)s)",
    )
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    given, command = parser.parse_with_rest(argv)
    options = parser.in_force(given, ())
    console = terminal.open_console()
    try:
        plan = select([name.strip() for names in options.only for name in names.split(",") if name.strip()] or ["*"])
    except ValueError as error:
        parser.error(f"--only: {error}")
    if options.list:
        terminal.show_plan(console, plan)
        if not options.only:
            terminal.show_coverage(console)
        return 0
    for path in filter(None, (options.json, options.junit, options.html)):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            parser.error(f"{path} cannot be written. Name a file in a folder that exists.")
    if options.compare and not options.html:
        parser.error("--compare needs --html.")
    others = [_read(parser, path, read_report) for path in options.compare]
    if others and not (command or options.url):
        _write(parser, options.html, to_html(others))
        return 0
    target = _target(parser, options, command)
    baseline = _read(parser, options.baseline, read_baseline) if options.baseline else set()
    with terminal.live(console, len(plan)) as show:
        report = trio.run(_until_stopped, lambda: run_suite(target, plan, baseline, show))
    if isinstance(report, int):
        return report
    for path, render in (
        (options.json, to_json),
        (options.junit, to_junit),
        (options.html, lambda r: to_html([r, *others])),
    ):
        if path:
            _write(parser, path, render(report))
    terminal.show_report(console, report)
    if report.error:
        print(f"{parser.prog}: {report.error}", file=sys.stderr)
    return report.exit_code


async def _until_stopped(work: Callable[[], Awaitable[Report]]) -> Report | int:
    """The report, or the exit status for a signal, once the agents and scratch folders are gone."""
    outcome: list[Report | int] = []

    async def finish() -> None:
        outcome.append(await work())
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(finish)
            outcome.append(128 + await anext(signals))
            nursery.cancel_scope.cancel()
    return outcome[0]


def _target(parser: Parser, options: Options, command: list[str]) -> Target:
    misuses = {
        "Name the agent: its command after --, or --url.": not (command or options.url),
        "--url must begin with ws:// or wss://.": options.url
        and not options.url.lower().startswith(("ws://", "wss://")),
        "--profile needs a command, so that the agent can be started in a scratch home.": options.profile
        and not command,
        "--profile uses a scripted model and --live a real one. Choose one.": options.profile and options.live,
        "--end-threads needs --profile, or it would end your own threads.": options.end_threads and not options.profile,
        "--cwd is for a remote agent. One that is started here gets scratch folders.": options.cwd and command,
        "--timeout and --jobs must be above 0.": options.timeout <= 0 or options.jobs <= 0,
    }
    for message, applies in misuses.items():
        if applies:
            parser.error(message)
    try:
        profile = load_profile(options.profile) if options.profile else None
    except BadProfile as error:
        parser.error(f"--profile: {error}")
    env = {}
    for name, given, value in (setting.partition("=") for setting in options.env):
        if not (given or name in os.environ):
            parser.error(f"--env: {name} is not set. Give it as {name}=VALUE.")
        env[name] = value if given else os.environ[name]
    return Target(
        tuple(command),
        options.url,
        given_token(parser, options) if options.url else None,
        profile,
        env,
        options.live,
        options.cwd,
        options.timeout,
        options.jobs,
        tuple(split_command("--end-threads", options.end_threads)) if options.end_threads else (),
    )


def _read(parser: Parser, path: Path, read: Callable[[Path], T]) -> T:
    try:
        return read(path)
    except (OSError, ValueError) as error:
        parser.error(f"{path} cannot be used: {getattr(error, 'strerror', None) or error}")


def _write(parser: Parser, path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        parser.error(f"{path} could not be written: {error.strerror}")

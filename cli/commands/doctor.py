"""`acptree doctor`."""

import json
import os
import time
from functools import partial

import attrs
import trio

from acptree.actors.root import until_signal
from acptree.cli import flags
from acptree.cli.client.screen import console
from acptree.cli.parser import Parser, own_command
from acptree.cli.settings.finders import finders
from acptree.cli.setup import installed, jsonc, places
from acptree.cli.setup.sandbox import takes_sandbox, try_sandbox
from acptree.protocol.acp import parse
from acptree.protocol.identity import VERSION
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import printable
from acptree.protocol.trace.redact import Redactor, keys_among, without
from acptree.runtimes.acp.process import AgentProcess, Services
from acptree.runtimes.discovery.node import Machine, NotInstalled, chosen_program
from acptree.runtimes.interface.spec import Finder, Found, Place
from acptree.runtimes.registry import spec_of
from acptree.supervision.actor import Actor, supervising
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, adopt_orphans

DESCRIPTION = """Checks the engines that you have or name, and Zed's entries for them, by opening a thread in this
folder and deleting it again. No prompt is sent. The exit status is 1 if no engine is usable, if one that you name is
not, or if one of Zed's entries is not."""

SETUP = "acptree setup zed"


@attrs.define
class Finding:
    name: str
    engine: str | None = None
    usable: bool = False
    facts: dict[str, str] = attrs.Factory(dict)
    guards: list[str] = attrs.Factory(list)  # what holds for an engine that the user has named
    sandbox: str | None = None  # whether it works on this machine, for an engine that can have one
    problem: str | None = None
    fix: str | None = None


async def open_thread(
    root: Actor, finding: Finding, finder: Finder, command: tuple[str, ...], env: dict[str, str]
) -> None:
    """Start the adapter as an editor would, and fill in what comes of it."""
    started = time.monotonic()
    child = ChildProcess(root, finding.name, Launch(command, os.getcwd(), env), kind="agent")
    agent = AgentProcess(root, finding.name, child, Services({}))
    try:
        await agent.initialize({})
        session_id, opened = await agent.open(os.getcwd())
        finding.facts["starts"] = f"in {time.monotonic() - started:.1f} s"
        lack = "has no model"
        for option in parse.options(opened.get("configOptions")):
            if option.category == "model":
                current = next(each.name for each in option.choices if each.value == option.value)
                finding.facts["model"] = f"{current}, of {len(option.choices)}"
                finding.usable = True
                if finder.gone_models and any(each.group == finder.gone_models for each in option.choices):
                    finding.usable = False
                    lack = f"the selected model, {current}, is unavailable"
        if agent.can("delete"):
            await agent.control("session/delete", {"sessionId": session_id})
        if not finding.usable:
            raise Failure("authRequired", f"It starts, but {lack}.", code=AUTH_REQUIRED)
    except RpcError as error:
        finding.problem = Redactor(env).text(without(keys_among(list(command)), error.message))
        finding.fix = finder.sign_in if error.code == AUTH_REQUIRED else None
    finally:
        await agent.reader.stop("it has been checked")
        await child.stop("it has been checked")


async def check_engine(root: Actor, finding: Finding, engine: str, found: Found | Failure) -> None:
    if isinstance(found, Failure):
        finding.problem = found.message
        finding.fix = found.data.get("fix")
    else:
        facts = {
            "executable": found.place.program,
            "why": found.why,
            "version": found.version,
            "runtime": found.runtime,
        }
        finding.facts |= {name: value for name, value in facts.items() if value}
        await open_thread(root, finding, finders()[engine], (*own_command(), engine), dict(os.environ))


async def check_entry(root: Actor, finding: Finding, entry: installed.Entry) -> None:
    shell = Machine()
    env = places.editor_environment(entry.finder, shell, entry.env)
    finding.facts["executable"] = entry.command[0]
    program = chosen_program(entry.command[0], Machine(env))
    failure = entry.missing_engine(shell) if program else None
    if not program:
        finding.problem = f"{entry.command[0]} cannot be found by an editor that is started from the desktop."
        finding.fix = SETUP
    elif failure:
        finding.problem = f"For an editor that is started from the desktop: {failure.message}"
        finding.fix = failure.data.get("fix") if entry.better_arguments(shell) is None else SETUP
    else:
        # The host would refuse a process that we have started, and the thread is the same without it.
        arguments = ("--no-durable" if word == "--durable" else word for word in entry.command[1:])
        await open_thread(root, finding, entry.finder, (program, *arguments), env)


def nothing_installed(searches: dict[str, Found | Failure]) -> Finding:
    """Any one engine will do, so it says how to install only the first."""
    first, *others = searches
    missing = searches[first]
    assert isinstance(missing, Failure)
    problem = f"No engine is installed. {missing.message}"
    problem += f"\n`acptree doctor ENGINE` says how to install another: {', '.join(others)}."
    return Finding("Engines", problem=problem, fix=missing.data.get("fix"))


async def examine(engines: list[Finding], editor: list[Finding], named: list[str]) -> None:
    path = installed.zed_settings(Machine())
    searches = {name: installed.find_engine(finders()[name], Machine(), Place()) for name in named or finders()}
    async with supervising("acptree", "doctor") as root, trio.open_nursery() as checks:
        trial = await try_sandbox(root)
        for name, found in searches.items():
            if named or not isinstance(found, NotInstalled):
                engines.append(
                    Finding(spec_of(name).title, name, guards=spec_of(name).guards.in_words() if named else [])
                )
                engines[-1].sandbox = trial.words if takes_sandbox(name) else None
                checks.start_soon(check_engine, root, engines[-1], name, found)
        try:
            entries, _ = installed.our_entries(installed.read_settings(path))
        except jsonc.Unreadable as error:
            editor.append(Finding("Zed", facts={"settings": str(path)}, problem=f"It cannot be read: {error}."))
            return
        for entry in entries:
            if entry.engine in searches:
                editor.append(Finding(f'Zed\'s entry "{entry.name}"', entry.engine))
                checks.start_soon(check_entry, root, editor[-1], entry)
        # An entry can name an engine that no search finds.
        if not engines and not editor:
            engines.append(nothing_installed(searches))
        if not editor:
            editor.append(Finding("Zed", problem=f"{path} has no entry for acptree.", fix=SETUP))


def show(findings: list[Finding]) -> None:
    screen = console()
    for finding in findings:
        word, style = ("ready", "green") if finding.usable else ("not ready", "red" if finding.facts else "yellow")
        screen.out(f"{printable(finding.name)}: {word}", style=f"bold {style}")
        rows = {**finding.facts, "guards": "\n".join(finding.guards), "sandbox": finding.sandbox}
        rows |= {"problem": finding.problem, "fix": finding.fix}
        for name, value in rows.items():
            if value:
                screen.out(f"  {name:<11}" + printable(value).replace("\n", "\n" + " " * 13))
        screen.out("")


def make_parser() -> Parser:
    parser = Parser("doctor", DESCRIPTION, "acptree doctor pi")
    parser.add_argument(
        "engines", nargs="*", type=installed.engine_name, metavar="ENGINE", help="only these, installed or not"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    options = parser.parse(argv)
    with flags.at_start(parser):
        flags.settings_tables()
    installed.print_in_utf8()
    adopt_orphans()
    engines: list[Finding] = []
    editor: list[Finding] = []
    number = trio.run(until_signal, partial(examine, engines, editor, options.engines))
    if number:
        return 128 + number
    ready = {finding.engine for finding in engines + editor if finding.usable}
    # Without facts it says only that Zed has no entry, which is no fault for those who use another editor.
    broken = any(finding.facts and not finding.usable for finding in editor)
    usable = bool(ready) and ready.issuperset(options.engines) and not broken
    if options.json:
        report: Json = {"version": VERSION, "ok": usable}
        report |= {"engines": list(map(attrs.asdict, engines)), "editor": list(map(attrs.asdict, editor))}
        print(json.dumps(report))
    else:
        show(engines + editor)
    return int(not usable)

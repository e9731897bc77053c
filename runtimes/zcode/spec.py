"""`acptree zcode`. Its arguments, reports and exit codes are a contract with clients that ran zcode-acp."""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.settings import AT_START, SettingsParser, name_in_use, suggestion, word
from acptree.runtimes.interface.spec import (
    GUARD_FLAGS,
    MODES,
    EngineSpec,
    Finder,
    Found,
    Invocation,
    OtherCommand,
    Place,
    Serving,
    add_permission,
)
from acptree.runtimes.zcode import reports
from acptree.runtimes.zcode.config import GONE_MODELS, GUARDS, ZCodeConfig
from acptree.runtimes.zcode.install.locate import ELECTRON, ENTRY_VARIABLE, NODE_VARIABLE, find_install
from acptree.runtimes.zcode.modes import BY_NATIVE_NAME, Permissions

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime

SIGN_IN = "sign in to ZCode Desktop, or add a provider there; then `acptree zcode doctor` checks the account"

COMMANDS = {
    "inventory": "where ZCode is installed, and what would run it",
    "account-scope": "an opaque key that changes with the sign-in",
    "usage": "the quota of one --plan",
    "runtime-info": "this adapter's version and path",
    "doctor": "open a session, check the account and list the models",
}


class _Once(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: Any) -> None:
        if getattr(options, self.dest, None) is not None:
            raise argparse.ArgumentError(self, "is given twice")
        if value is not None and not value.strip():
            raise argparse.ArgumentError(self, "is empty")
        setattr(options, self.dest, value)


def _add_flags(parser: SettingsParser) -> None:
    add = parser.add_argument
    add("command", nargs="?", help=argparse.SUPPRESS)
    add("--version", action="append_const", dest="flagged", const="version", default=[], help="print it as JSON")
    add("--doctor", action="append_const", dest="flagged", const="doctor", help="the same as the command")
    setting = partial(parser.setting, not_per_project=AT_START)
    setting("native-entry", "ZCode's glm/zcode.cjs (default: searched for)", str, "PATH", action=_Once)
    setting("node", "what runs it (default: its Electron, or Node 24+)", str, "PATH", action=_Once)
    setting("memory", "turn on ZCode's memory (default: no)")
    add_permission(parser, "the starting mode (default: ask)", action=_Once)
    parser.group(GUARD_FLAGS).add_argument(
        "--bb-permission", action=_Once, type=MODES, metavar="MODE", help="the same as --permission, and it wins"
    )
    add("--plan", action=_Once, type=word, choices=("coding", "start"), help="which plan `usage` reports on")
    add("--json", "--stdio", action="store_true", help=argparse.SUPPRESS)  # accepted, and without effect


def _native_mode(text: str) -> Mode:
    names = {**BY_NATIVE_NAME, **{mode.value: mode for mode in Mode}}
    if text.lower() not in names:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(BY_NATIVE_NAME)}")
    return names[text.lower()]


def _configure(call: Invocation) -> Serving | OtherCommand:
    parser = call.parser
    options = call.options
    if options.command not in (None, *COMMANDS):
        parser.error(f"{options.command!r} is not a command.{suggestion(options.command, COMMANDS)}")
    commands = [name for name in (options.command, *options.flagged) if name]
    if len(commands) > 1:
        parser.error(f"Only one command can be given, not {' and '.join(commands)}.")
    if commands == ["usage"] and not options.plan:
        parser.error("usage needs --plan coding or --plan start.")
    # The search reads the variables itself, so that its reports and errors can name them.
    entry = None if options.source("native-entry") == "variable" else options.native_entry
    node = None if options.source("node") == "variable" else options.node
    config = ZCodeConfig(call.machine, entry, node, arguments=call.rest, keep=call.keep)
    if commands:
        return OtherCommand(commands[0], partial(reports.report, commands[0], config, options.plan))
    flag = options.bb_permission or options.permission
    permissions = Permissions(Mode(flag) if flag else None, parser.variable("ZCODE_NATIVE_MODE", _native_mode, None))
    if permissions.variable and permissions.variable not in permissions.offered:
        print(f"{parser.prog}: ZCODE_NATIVE_MODE=yolo is ignored without --permission=full.", file=sys.stderr)
    config = config._replace(native_mode=permissions.variable, memory=options.memory)

    def runtime() -> "Runtime":
        from acptree.runtimes.zcode.runtime import ZCodeRuntime

        return ZCodeRuntime(config)

    return Serving(runtime)


def _find(machine: Machine, choice: Place) -> Found:
    install = find_install(machine, choice.program)
    runtime = install.checked(install.runtime(choice.node))
    bundled = runtime.kind == ELECTRON and runtime.source == "bundle"
    named = machine.setting(ENTRY_VARIABLE) and name_in_use(ENTRY_VARIABLE, machine.env)
    return Found(
        Place(install.entry, None if bundled else runtime.executable),
        f"{named} names it" if named else "it is where ZCode's installer puts it",
        install.version(),
        f"{runtime.kind}, {runtime.executable} ({runtime.source})",
    )


SPEC = EngineSpec(
    "ZCode",
    summary="Serve ZCode to an editor, or report on its install and account",
    description="Serves ZCode to an ACP editor on standard input and output. Arguments after -- go to its engine.\n"
    "A command prints one line of JSON instead, and sends no prompt:"
    + "".join(f"\n  {name:<15}{purpose}" for name, purpose in COMMANDS.items()),
    usage="[command] [options] [-- engine arguments]",
    example="acptree zcode --permission=accept-edits",
    guards=GUARDS,
    unused=("sleep-after",),
    add_flags=_add_flags,
    configure=_configure,
    finder=Finder(_find, Place("--native-entry", "--node"), Place(ENTRY_VARIABLE, NODE_VARIABLE), SIGN_IN, GONE_MODELS),
    refuse=reports.fail,
)

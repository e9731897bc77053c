"""`acptree zcode`. Its arguments, reports and exit codes are a contract with hosts that ran zcode-acp."""

import argparse
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from acptree.cli import serving, zcode_reports
from acptree.cli.parser import Parser, boolean, suggestion, word
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.modes import BY_NATIVE_NAME, Permissions

if TYPE_CHECKING:
    from acptree.cli.integrations.installed import Found
    from acptree.runtimes.interface import Runtime

TITLE = "ZCode"
SIGN_IN = "sign in to ZCode Desktop, or add a provider there; then `acptree zcode doctor` checks the account"

COMMANDS = {
    "inventory": "where ZCode is installed, and what would run it",
    "account-scope": "an opaque key that changes with the sign-in",
    "usage": "the quota of one --plan",
    "runtime-info": "this adapter's version and path",
    "doctor": "open a session, check the account and list the models",
}


class _ContractParser(Parser):
    def error(self, message: str) -> NoReturn:
        sys.exit(zcode_reports.fail(message))


class _Once(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: Any) -> None:
        if getattr(options, self.dest) is not None:
            raise argparse.ArgumentError(self, "is given twice")
        if not value.strip():
            raise argparse.ArgumentError(self, "is empty")
        setattr(options, self.dest, value)


def _parser() -> Parser:
    listed = "".join(f"\n  {name:<15}{purpose}" for name, purpose in COMMANDS.items())
    parser = _ContractParser(
        "zcode",
        "Serves ZCode to an ACP editor on standard input and output. Arguments after -- go to its engine.\n"
        f"A command prints one line of JSON instead, and sends no prompt:\n{listed}",
        "acptree zcode --permission=accept-edits",
        "[command] [options] [-- engine arguments]",
    )
    add, modes = parser.add_argument, [mode.value for mode in Mode]
    add("command", nargs="?", help=argparse.SUPPRESS)
    add("--version", action="append_const", dest="flagged", const="version", default=[], help="print it as JSON")
    add("--doctor", action="append_const", dest="flagged", const="doctor", help="the same as the command")
    add("--native-entry", action=_Once, metavar="PATH", help="ZCode's glm/zcode.cjs (default: ZCODE_NATIVE_ENTRY)")
    add("--node", action=_Once, metavar="PATH", help="what runs it (default: ZCODE_NODE, its Electron, or Node 24+)")
    add("--permission", action=_Once, type=word, choices=modes, help="the starting mode (default: ask)")
    add("--bb-permission", action=_Once, type=word, choices=modes, metavar="MODE", help="the same, and it wins")
    add("--plan", action=_Once, type=word, choices=("coding", "start"), help="which plan `usage` reports on")
    add("--json", "--stdio", action="store_true", help="accepted, and without effect")
    serving.add_session_flags(parser)
    return parser


def _native_mode(text: str) -> Mode:
    names = {**BY_NATIVE_NAME, **{mode.value: mode for mode in Mode}}
    if text.lower() not in names:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(BY_NATIVE_NAME)}")
    return names[text.lower()]


def _read(argv: list[str]) -> tuple[Parser, argparse.Namespace, ZCodeConfig]:
    parser = _parser()
    options, rest = parser.parse_with_rest(argv)
    if options.command not in (None, *COMMANDS):
        parser.error(f"{options.command!r} is not a command.{suggestion(options.command, COMMANDS)}")
    commands = [name for name in (options.command, *options.flagged) if name]
    if len(commands) > 1:
        parser.error(f"Only one command can be given, not {' and '.join(commands)}.")
    options.command = commands[0] if commands else None
    if options.command == "usage" and not options.plan:
        parser.error("usage needs --plan coding or --plan start.")
    config = ZCodeConfig(
        Machine(), options.native_entry, options.node, arguments=tuple(rest), keep=serving.spared(options)
    )
    return parser, options, config


def _plan(parser: Parser, options: argparse.Namespace, config: ZCodeConfig) -> serving.Plan:
    flag = options.bb_permission or options.permission
    permissions = Permissions(Mode(flag) if flag else None, parser.variable("ZCODE_NATIVE_MODE", _native_mode, None))
    if permissions.variable and permissions.variable not in permissions.offered:
        print(f"{parser.prog}: ZCODE_NATIVE_MODE=yolo is ignored without --permission=full.", file=sys.stderr)
    config = config._replace(permissions=permissions, memory=parser.variable("ZCODE_NATIVE_MEMORY", boolean, False))

    def runtime() -> "Runtime":
        from acptree.runtimes.zcode.runtime import ZCodeRuntime

        return ZCodeRuntime(config)

    return serving.Plan(parser, options, runtime)


def find(machine: Machine) -> "Found":
    from acptree.cli.integrations.installed import Found
    from acptree.runtimes.zcode.install.locate import find_install

    install = find_install(machine)
    runtime = install.checked(install.runtime())
    named = machine.env.get("ZCODE_NATIVE_ENTRY", "").strip()
    why = "ZCODE_NATIVE_ENTRY names it" if named else "it is where ZCode's installer puts it"
    return Found(install.entry, why, install.version(), f"{runtime.kind}, {runtime.executable} ({runtime.source})")


def plan(argv: list[str]) -> serving.Plan:
    parser, options, config = _read(argv)
    if options.command:
        parser.error(f"{options.command} is a command of `acptree zcode`, and serves no editor.")
    return _plan(parser, options, config)


def run(argv: list[str]) -> int:
    parser, options, config = _read(argv)
    if options.command is None:
        return serving.serve(_plan(parser, options, config))
    if options.command in ("doctor", "usage"):
        serving.start_logging(serving.log_level(parser))
    return zcode_reports.report(options.command, config, options.plan)

"""The settings that several commands share, where their values come from, and what they switch on."""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from acptree.cli.parser import Parser
from acptree.project.rules.rule import KINDS, Rule, rule
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.guards import Cost, Sandboxing
from acptree.runtimes.interface.settings import (
    AT_START,
    BadSetting,
    Given,
    OneOf,
    Options,
    amount,
    count,
    memory_size,
    seconds,
    time_limit,
    word,
)
from acptree.runtimes.interface.spec import GUARD_FLAGS, EngineSpec
from acptree.runtimes.registry import ENGINES, spec_of
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import MARKER_PREFIX

if TYPE_CHECKING:
    from acptree.cli.settings.tables import Tables

HERE = Machine()
PREFIX = "ACPTREE_"
MAX_TURNS = 10
LOG_LEVELS = {"error": 40, "warn": 30, "warning": 30, "info": 20, "debug": 10, "trace": 10}
ABOUT_GUARDS = "A RULE is run:WORDS, edit:GLOB, read:GLOB or tool:GLOB. A TIME is seconds, or such as 90s, 15m and 2h."
IN_THE_FILE = "The settings file takes these flags as keys. `acptree config{}` shows what is in force."


def engine_parser(name: str, machine: Machine = HERE) -> Parser:
    spec = spec_of(name)
    description = f"{spec.description}\n{IN_THE_FILE.format(f' {name}')}"
    parser = Parser(name, description, spec.example, spec.usage, spec.refuse)
    parser.env = machine.env
    parser.group(GUARD_FLAGS, ABOUT_GUARDS)
    parser.prefix = f"{PREFIX}{name.upper()}_"
    spec.add_flags(parser)
    add_session_flags(parser)
    # `run` and `serve` have tables of their own in the settings file, and the host must know of that too.
    parser.add_argument("--settings-of", help=argparse.SUPPRESS)
    unused = list(spec.unused)
    if spec.guards.sandbox is Sandboxing.NEVER:
        unused.append("sandbox")
    if spec.guards.cost is Cost.NEVER:
        unused.append("max-cost")
    for key in unused:
        parser.settings[key].action.help = argparse.SUPPRESS
    return parser


def parser_of(name: str) -> Parser:
    """Return the parser of an engine or of a command."""
    if name in ENGINES:
        return engine_parser(name)
    parser: Parser = import_module(f"acptree.cli.commands.{name}").make_parser()
    return parser


def settings_tables(machine: Machine = HERE) -> "Tables | None":
    """Read the settings file, if there is one. Raises BadSetting."""
    if not machine.may_have_settings_file():
        return None
    from acptree.cli.settings.tables import Tables

    return Tables(machine, parser_of)


def in_force(
    parser: Parser,
    given: argparse.Namespace,
    machine: Machine = HERE,
    *,
    engine: str | None = None,
    command: str | None = None,
    folder: str | None = None,
    earlier: Mapping[str, list[Given]] = {},
) -> Options:
    """Return the flags that were `given`, with the variables and the settings file filled in. Raises BadSetting.

    `earlier` has the settings that a stored thread brings with it.
    """
    tables = settings_tables(machine)
    options = parser.in_force(given, [*(tables.in_force(engine, command, folder) if tables else ()), earlier])
    # Whatever we start finds the same variable and the same file, and must still end with us.
    if options.source("durable") in ("variable", "file") and any(name.startswith(MARKER_PREFIX) for name in parser.env):
        options.durable = False
        options.given["durable"] = []
    return options


@contextmanager
def at_start(parser: Parser) -> Iterator[None]:
    """Have a bad setting stop start-up."""
    try:
        yield
    except BadSetting as error:
        parser.error(str(error))


def project_folder(parser: Parser, typed: str) -> str:
    """Return the folder that `--cwd` names."""
    folder = os.path.abspath(os.path.expanduser(typed))
    if not os.path.isdir(folder):
        parser.error(f"--cwd: there is no folder {folder}.")
    return folder


def add_session_flags(parser: Parser) -> None:
    parser.prefix = PREFIX
    add_guard_flags(parser)
    add = partial(parser.setting, group="threads")
    add("until", "run this after each answer, and go on until it passes", command_line, "COMMAND")
    add("max-turns", f"give up on --until after this many (default: {MAX_TURNS})", count, "N", MAX_TURNS)
    about = "fail a turn that is silent for this long while no tool runs; 0 for never (default: 10m)"
    add("silence-limit", about, seconds, "TIME", 600)
    about = "let an idle thread give up its process, if that loses nothing; 0 for never (default: 2m)"
    add("sleep-after", about, seconds, "TIME", 120)
    about = "stop an idle thread's processes, its dev servers too, until its next prompt (default: never)"
    add("idle-timeout", about, seconds, "TIME")
    about = "hold a prompt that arrives during a turn (the default), or put it into that turn"
    add("when-busy", about, OneOf("queue", "steer"), default="queue")
    add("editor-files", "use the editor's unsaved text, and write through the editor (default: yes)", default=True)
    add("checkpoints", "keep copies of what each turn changes, for /diff, /undo and /redo (default: yes)", default=True)
    add_durable_flag(parser)
    about = "close a durable thread that has no editor once it has been idle for this long (default: 15m)"
    add("grace", about, seconds, "TIME", 900)
    about = "run this, with JSON on its input and no shell, when a thread starts to wait, finishes or fails"
    add("notify", about, str, "COMMAND")
    add_sweep_flags(parser)
    add_trace_flag(parser)


def add_durable_flag(parser: Parser) -> None:
    about = "let threads work on after the editor has gone; see `acptree threads` (default: no)"
    parser.setting("durable", about, group="threads", variable=f"{PREFIX}DURABLE", not_per_project=AT_START)


def add_guard_flags(parser: Parser) -> None:
    parser.group(GUARD_FLAGS, ABOUT_GUARDS)
    add = partial(parser.setting, group=GUARD_FLAGS, is_guard=True)
    add("allow", "never ask about what this covers; repeatable", one_rule, "RULE", adds_up=True)
    add("deny", "refuse what this covers, in every mode; repeatable", one_rule, "RULE", adds_up=True)
    add("sandbox", "keep commands to the project, away from keys, and to the hosts that a rule host:NAME allows")
    add("max-memory", "end the largest job when a thread's jobs use more", memory_size, "SIZE")
    add("max-processes", "end the largest job when a thread's jobs have more", count, "N")
    add("max-time", "stop a turn that takes longer", time_limit, "TIME")
    add("max-cost", "call the model no more once a thread has cost this much", amount, "USD")


def one_rule(text: str) -> Rule:
    """Read a rule, unless it was pasted or listed in such a way that it would never match."""
    if re.search("[\xa0\xad\u200b\u2060\ufeff]", text):
        raise argparse.ArgumentTypeError(f"{text!r} holds a non-breaking space or an invisible character. Type it anew")
    found = rule(text)
    if re.search(rf"[,;\s](?:{'|'.join(KINDS)}):", found.pattern):
        advice = "Repeat the flag or give an array, or put a word of a command in quotes"
        raise argparse.ArgumentTypeError(f"{text!r} looks like several rules. {advice}")
    return found


def command_line(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the command is empty")
    return text


def check_guards(options: Options, name: str, spec: EngineSpec) -> None:
    """Raise BadSetting for a guard that would not hold."""
    advice = " To go without it, pass --{} or put `{} = false` in [{}]."
    if options.sandbox and spec.guards.sandbox is Sandboxing.NEVER:
        where = options.where("sandbox")
        way_out = advice.format("no-sandbox", "sandbox", name) if where else ""
        raise BadSetting(f"{where}{spec.guards.sandbox.in_words(spec.title)}{way_out}")
    # The thread would refuse this as it opens, but could not say where it was set.
    if options.max_cost and spec.guards.cost is Cost.NEVER and options.where("max-cost"):
        way_out = advice.format("max-cost=off", "max-cost", name)
        raise BadSetting(f"{options.where('max-cost')}For {spec.title}, --max-cost {Cost.NEVER.value}.{way_out}")
    if options.source("max-turns") == "flag" and not options.until:
        raise BadSetting("--max-turns goes with --until.")
    check_host_rules(options)


def check_host_rules(options: Options) -> None:
    for effect in () if options.sandbox else ("allow", "deny"):
        for each in getattr(options, effect):
            where = options.where(effect, each)
            # Whoever turns the sandbox off knows that every host is allowed, and cannot take the file's rule away.
            is_moot = effect == "allow" and where and options.source("sandbox") != "default"
            if each.kind == "host" and not is_moot:
                raise BadSetting(f"{where}the rule {each} needs --sandbox, without which commands reach every host.")


def add_trace_flag(parser: Parser) -> None:
    about = "record both sides of the wire here, without secrets, for `acptree trace`"
    parser.setting("trace", about, str, "DIR", variable=f"{PREFIX}TRACE", not_per_project=AT_START)


def start_trace(parser: Parser, options: Options, name: str) -> None:
    if options.trace:
        from pathlib import Path

        from acptree.protocol.trace import recorder

        try:
            recorder.active = recorder.Trace(Path(options.trace).expanduser().absolute(), name)
        except OSError as error:
            parser.error(f"{options.where('trace') or '--trace: '}cannot write in {options.trace}: {error.strerror}.")


def add_sweep_flags(parser: Parser) -> None:
    parser.prefix = PREFIX
    add = partial(parser.setting, group="processes", not_per_project=AT_START)
    add("keep", "also spare this program; repeatable", word, "NAME", adds_up=True)
    about = "with `all`, spare nothing but what --keep names: not tmux, key agents, editors or browsers"
    add("reap", about, OneOf("default", "all"), default="default")


def exempt_programs(options: argparse.Namespace) -> frozenset[str]:
    return frozenset(options.keep) | (EXEMPT if options.reap == "default" else frozenset())


def log_level(parser: Parser) -> int:
    def level(text: str) -> int:
        if text.lower() not in LOG_LEVELS:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of error, warning, info or debug")
        return LOG_LEVELS[text.lower()]

    # RUST_LOG also serves other programs, so only what it says of the adapter that we replace counts.
    inherited = re.search(r"(?:^|,)\s*pi[_-]acp\w*=(\w+)", os.environ.get("RUST_LOG", "").lower())
    return parser.variable("ACPTREE_LOG", level, LOG_LEVELS.get(inherited[1], 30) if inherited else 30)


def start_logging(level: int) -> None:
    import logging

    logging.basicConfig(stream=sys.stderr, level=logging.WARNING, format="acptree %(levelname)s %(name)s: %(message)s")
    logging.getLogger("acptree").setLevel(level)

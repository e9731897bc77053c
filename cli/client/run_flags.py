"""The command line of `acptree run`, on which its own flags and the engine's stand side by side."""

import argparse
from functools import cache
from typing import NamedTuple

from acptree.cli import flags
from acptree.cli.parser import Parser, split_command
from acptree.runtimes.discovery import node
from acptree.runtimes.interface.settings import BadSetting, OneOf, Options, suggestion
from acptree.runtimes.interface.spec import GUARD_FLAGS
from acptree.runtimes.registry import ENGINES, spec_of

DESCRIPTION = """Sends one prompt to an agent, together with whatever is piped in.
The answer goes to standard output, and tool activity to standard error.
It also takes the engine's flags, which `acptree run ENGINE --help` lists. Arguments after -- go to the engine.
The exit status is 0 for a normal end, 1 for a failure, 2 for a mistake in the command, 3 for a limit,
4 if there is no such thread, 5 if something was refused for want of a person, and 130 for an interrupt."""

EXAMPLE = """git diff | acptree run pi "Review this" --permission plan
  acptree run pi "Fix the tests" --allow run:pytest --allow "edit:src/**" --max-time 15m
  acptree run "gemini --acp" "Explain main.py\""""

# The pairs of settings that make no sense together, each as its flag is spelt.
CLASHES = {
    "session": ("name", "worktree", "no-save"),
    "name": ("no-save",),
    "detach": ("no-save",),
    "json": ("quiet",),
}
# Of an engine's settings, the help shows the guards and these when no engine is named.
OFTEN_WANTED = ("until", "max-turns")
FOR_EDITORS = ("durable", "editor-files", "embedded-context", "spare", "mcp")


def make_parser() -> Parser:
    """Return a parser of the run's own flags."""
    parser = Parser("run", DESCRIPTION, EXAMPLE, "AGENT PROMPT [options] [-- engine arguments]")
    add = parser.add_argument
    add("agent", metavar="AGENT", help="an engine's name, or the quoted command line of any ACP agent")
    add("prompt", metavar="PROMPT", help="what to ask, or - to read it from standard input")
    add("--cwd", metavar="DIR", help="the project (default: this folder)")
    add("--session", metavar="ID", help="continue the thread whose id is, or begins with, this")
    add("--name", help="make or continue the project's thread of this name")
    setting = parser.setting
    setting("model", "the model, by its id or its name", str, "MODEL")
    setting("approve", "which tool calls to allow without a person", OneOf("all", "reads", "none"))
    setting("detach", "leave the turn to the host, and print the thread's id")
    setting("save", "keep the thread afterwards, so that the history shows it (default: yes)", default=True)
    setting("worktree", "work in a new git worktree and branch, which --name names")
    setting("setup", "run this in the new worktree first, in a shell", flags.command_line, "COMMAND")
    setting("quiet", "print the final answer alone")
    setting("json", "print one JSON object per line instead of text")
    return parser


def with_engine_flags(engine: str | None) -> Parser:
    """Return a parser that knows an engine's flags too, for help and for completion."""
    parser = make_parser()
    for key, setting in flags.engine_parser(engine or "acp").settings.items():
        is_guard = setting.is_guard or key == "asking-mode"
        if setting.applies and key not in FOR_EDITORS and (engine or is_guard or key in OFTEN_WANTED):
            parser.adopt(setting.action, *((GUARD_FLAGS, flags.ABOUT_GUARDS) if is_guard else ("the engine", None)))
    return parser


def engine_in(line: str) -> tuple[str, list[str]]:
    """Return an engine's name and its options, also for the command line of any ACP agent. Raises BadSetting."""
    name, *rest = split_command("AGENT", line)
    # An agent's program can have the name of its engine, as in `opencode acp`.
    known = spec_of(name.lower()).known_as if name.lower() in ENGINES else None
    is_command_line = known and known.command == name and rest and not rest[0].startswith("-")
    if name.lower() in ENGINES and not is_command_line:
        return name.lower(), rest
    program = node.chosen_program(name, node.Machine())
    if program is None:
        hint = suggestion(name, ENGINES)
        raise BadSetting(f"{name} is neither an engine ({', '.join(ENGINES)}) nor a program that can be run.{hint}")
    return "acp", ["--", program, *rest]


class CommandLine(NamedTuple):
    given: argparse.Namespace  # the run's own flags
    engine: str
    arguments: tuple[str, ...]  # as for `acptree ENGINE`


def read(parser: Parser, argv: list[str]) -> CommandLine:
    """Tell the run's own words from the engine's. Raises BadSetting."""
    end = argv.index("--") if "--" in argv else len(argv)
    own: list[str] = []
    passed: list[str] = []
    positional: list[str] = []
    engine_parser = cache(flags.engine_parser)
    words = iter(argv[:end])
    for word in words:
        flag, equals, _ = word.partition("=")
        is_flag = word.startswith("-") and word != "-" and " " not in flag
        engine = engine_in(positional[0])[0] if is_flag and positional else None
        if flag in ("-h", "--help"):
            with_engine_flags(engine).parse([flag])
        action = parser.flags.get(flag) or engine_parser(engine or "acp").flags.get(flag) if is_flag else None
        if action is None and (not is_flag or " " in word or word[1].isdigit()):
            positional.append(word)
            continue
        if action is None or flag == "--durable":
            raise BadSetting(_not_an_option(engine, flag))
        takes_next = action.nargs is None and not equals
        (own if flag in parser.flags else passed).extend([word, *([next(words, "--")] if takes_next else [])])
    positional += argv[end + 1 :]
    given = parser.parse([*own, "--", *positional[:2]])
    if len(positional) > max(2, len(argv[end + 1 :]) + 2):
        raise BadSetting(f"{positional[2]!r} is one word too many. Put the prompt in quotes.")
    engine, inside = engine_in(given.agent)
    extra = ["--", *positional[2:]] if positional[2:] and "--" not in inside else positional[2:]
    return CommandLine(given, engine, (*passed, *inside, *extra))


def _not_an_option(engine: str | None, flag: str) -> str:
    if flag == "--durable":
        return "--durable is for an editor's entry. A run leaves its turn to the host with --detach."
    advice = suggestion(flag, with_engine_flags(engine or "acp").flags)
    return f"{flag} is not an option.{advice or ('' if engine else ' Those of an engine go after its name.')}"


def settle_clashes(options: Options) -> None:
    """Refuse two settings that make no sense together, unless one is a flag and so beats the file's."""

    def is_on(spelt: str) -> bool:
        return bool(getattr(options, spelt.removeprefix("no-"))) != spelt.startswith("no-")

    for one, others in CLASHES.items():
        for other in (each for each in others if is_on(one) and is_on(each)):
            from_file = [each for each in (one, other) if options.source(each.removeprefix("no-")) == "file"]
            if len(from_file) != 1:
                raise BadSetting(f"{options.where(one)}--{one} cannot be used with --{other}.")
            setattr(options, from_file[0].removeprefix("no-"), from_file[0].startswith("no-"))
    if options.source("setup") == "file" and not options.worktree:
        options.setup = None
    # A script's unset variable must not quietly start a new thread.
    for name in ("session", "name", "model"):
        if getattr(options, name) == "":
            raise BadSetting(f"--{name} is empty.")

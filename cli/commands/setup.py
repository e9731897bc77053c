"""`acptree setup`."""

import difflib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from acptree.cli.client.screen import console
from acptree.cli.parser import Parser
from acptree.cli.settings.finders import file_settings, finders
from acptree.cli.setup import installed, jsonc, pi_extension
from acptree.cli.setup.sandbox import takes_sandbox, tried_sandbox
from acptree.cli.setup.user_files import write_users_file
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import printable
from acptree.protocol.trace.redact import keys_among, without
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import suggestion
from acptree.runtimes.interface.spec import Place
from acptree.runtimes.registry import spec_of

DESCRIPTION = """Sets an editor up to use the engines that are installed, or pi to use other agents.

targets:
  zed            adds them to Zed's settings.json, after showing the change
  jetbrains      prints the block for ~/.jetbrains/acp.json
  neovim         prints the blocks for CodeCompanion and avante.nvim
  emacs          prints the block for agent-shell
  pi-extension   gives pi the tools claude_code, codex and the delegates of the settings file"""

OFFER = """A thread ends when its editor quits or restarts, and some editors end it when you only switch to another
thread. Run this again with --durable to let threads work on in the background instead, until they have been idle for
15 minutes. `acptree threads` shows and ends them."""

MEANING = """Threads now work on in the background when the editor quits, until they have been idle for 15 minutes.
`acptree threads` shows and ends them."""

SANDBOX_OFFER = """The sandbox works on this machine. Add --sandbox to this command to keep an agent's commands to its
project, and away from your keys."""

AVANTE_SETTINGS = (
    "-- Otherwise it says yes to every question unasked, and its inline buttons say no to those of /undo.",
    'behaviour = { auto_approve_tool_permissions = false, confirmation_ui_style = "popup" },',
    "-- Without nvim-cmp it refuses the commands that are not listed here.",
    "slash_commands = {",
    *(f'  {{ name = "{name}", description = "/{name}", details = "/{name}" }},' for name in ("diff", "undo", "redo")),
    "},",
)

NO_ENGINE = "no engine is installed. `acptree doctor` says how to install one."

Commands = dict[str, tuple[str, ...]]  # by engine


def _quoted(text: str) -> str:
    """A string literal for Lua or Emacs Lisp."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def jetbrains(commands: Commands) -> str:
    servers = {spec_of(engine).title: {"command": words[0], "args": words[1:]} for engine, words in commands.items()}
    return json.dumps({"agent_servers": servers}, indent=2, ensure_ascii=False)


def neovim(commands: Commands) -> str:
    lines = ["-- CodeCompanion: in the table given to setup()", "adapters = {", "  acp = {"]
    for engine, words in commands.items():
        lines += [
            f"    {engine} = function()",
            '      return require("codecompanion.adapters").extend("opencode", {',
            f'        name = "{engine}",',
            f'        formatted_name = "{spec_of(engine).title}",',
            f"        commands = {{ default = {{ {', '.join(map(_quoted, words))} }} }},",
            "      })",
            "    end,",
        ]
    lines += [
        "  },",
        "},",
        "",
        "-- avante.nvim: in its options. It passes on only PATH and what `env` has.",
        "acp_providers = {",
    ]
    for engine, (program, *arguments) in commands.items():
        fields = f"command = {_quoted(program)}, args = {{ {', '.join(map(_quoted, arguments))} }}"
        lines.append(f"  {engine} = {{ {fields}, env = vim.fn.environ() }},")
    return "\n".join([*lines, "},", *AVANTE_SETTINGS])


def emacs(commands: Commands) -> str:
    lines = [";; agent-shell: in your init file", "(with-eval-after-load 'agent-shell"]
    for engine, (program, *arguments) in commands.items():
        title = spec_of(engine).title
        lines += [
            "  (add-to-list 'agent-shell-agent-configs",
            "    (agent-shell-make-agent-config",
            f'     :identifier \'acptree-{engine} :mode-line-name "{title}" :buffer-name "{title}"',
            f'     :shell-prompt "{title}> " :shell-prompt-regexp "{title}> "',
            "     :client-maker (lambda (buffer)",
            f"                     (acp-make-client :command {_quoted(program)}",
            f"                                      :command-params '({' '.join(map(_quoted, arguments))})",
            "                                      :context-buffer buffer))))",
        ]
    return "\n".join(lines) + ")"


BLOCKS = {"jetbrains": jetbrains, "neovim": neovim, "emacs": emacs}
TARGETS = ("zed", *BLOCKS, "pi-extension")


def mended(text: str, entry: installed.Entry, machine: Machine) -> str:
    """Zed's settings, with as little changed in this entry as lets it start."""
    better = entry.better_arguments(machine) if entry.missing_engine(machine) else None
    start = entry.command[: len(entry.command) - len(entry.arguments)]
    if not entry.finds_acptree(machine):
        start = (*installed.launcher(), entry.engine)
    program, *arguments = (*start, *(entry.arguments if better is None else better))
    if program != entry.command[0]:
        text = jsonc.put(text, ("agent_servers", entry.name, "command"), program)
    if tuple(arguments) != entry.command[1:]:
        text = jsonc.put(text, ("agent_servers", entry.name, "args"), arguments)
    return text


def with_flag(text: str, entry: installed.Entry, name: str) -> str:
    arguments = entry.arguments
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if f"--{name}" in arguments[:end]:
        return text
    start = entry.command[1 : len(entry.command) - len(arguments)]
    own = [word for word in arguments[:end] if word != f"--no-{name}"]
    return jsonc.put(text, ("agent_servers", entry.name, "args"), [*start, *own, f"--{name}", *arguments[end:]])


def with_entries(text: str, commands: Commands, only: Sequence[str], machine: Machine) -> str:
    """Zed's settings with an entry for each of `commands`, and those that it has for `only` these engines mended."""
    entries, names = installed.our_entries(text)
    for entry in entries:
        text = mended(text, entry, machine) if entry.engine in only else text
    for engine, command in commands.items():
        if all(entry.engine != engine for entry in entries):
            name = spec_of(engine).title
            while name in names:
                name += " (acptree)"
            server = {"type": "custom", "command": command[0], "args": list(command[1:]), "env": {}}
            text = jsonc.put(text, ("agent_servers", name), server)
    return text


def show_change(path: Path, before: str, after: str) -> None:
    """The lines around a change can hold the keys of other agents and of MCP servers."""
    screen = console()
    root = jsonc.parse(before)
    keys = keys_among(root.value if root else None)
    for line in difflib.unified_diff(before.splitlines(), after.splitlines(), str(path), str(path), lineterm="", n=1):
        screen.out(printable(without(keys, line)), style={"+": "green", "-": "red"}.get(line[0]))


def apply(parser: Parser, path: Path, before: str, after: str, *, yes: bool) -> None:
    if not yes:
        if not sys.stdin.isatty():
            parser.exit(1, "Nothing was changed. Run this again with --yes to apply it.\n")
        print("Apply this change? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            parser.exit(1, "Nothing was changed.\n")
    try:
        if installed.read_settings(path) != before:
            parser.exit(1, f"{parser.prog}: {path} has changed meanwhile, and was left as it is. Run this again.\n")
        write_users_file(path, after.encode())
    except (OSError, jsonc.Unreadable) as error:
        parser.exit(1, f"{parser.prog}: {path} could not be written: {error}\n")


def _is_set(key: str, engine: str) -> bool:
    """Return whether the settings file turns something on for an engine, so that it need not be offered."""
    return any(each.value for each in file_settings(engine).get(key, ()))


def _flags_for(engine: str, flags: list[str]) -> list[str]:
    return [name for name in flags if name != "sandbox" or takes_sandbox(engine)]


def _tell_of_sandbox(without: list[str], flags: list[str]) -> None:
    """Name the engines that have been left `without` a sandbox that was asked for, or else offer one that works."""
    if without and "sandbox" in flags:
        titles = " and ".join(spec_of(engine).title for engine in without)
        print(f"{titles} cannot be put into the sandbox, and will run without it.", file=sys.stderr)
    elif any(takes_sandbox(each) and not _is_set("sandbox", each) for each in without) and tried_sandbox().works:
        print(SANDBOX_OFFER, file=sys.stderr)


def zed(parser: Parser, path: Path, commands: Commands, only: Sequence[str], flags: list[str], *, yes: bool) -> int:
    machine = Machine()
    try:
        before = installed.read_settings(path)
        after = with_entries(before, commands, only, machine)
        for name in flags:
            for entry in installed.our_entries(after)[0]:
                if entry.engine in only and name in _flags_for(entry.engine, flags):
                    after = with_flag(after, entry, name)
    except jsonc.Unreadable as error:
        parser.exit(1, f"{parser.prog}: {path} was left as it is, since it cannot be read: {error}.\n")
    entries = [entry for entry in installed.our_entries(after)[0] if entry.engine in only]
    if not entries:
        parser.exit(1, f"{parser.prog}: {NO_ENGINE}\n")
    checked = [(entry.name, entry.missing_engine(machine)) for entry in entries]
    faults = {name: failure for name, failure in checked if failure}
    working = ", ".join(printable(entry.name) for entry in entries if entry.name not in faults)
    if after != before:
        show_change(path, before, after)
        apply(parser, path, before, after, yes=yes)
        print(f"Done. In Zed's agent panel, choose {working} from the + menu." if working else f"Changed {path}.")
    elif working:
        print(f"{path} already has {working}.")
    is_durable = any("--durable" in entry.arguments or "ACPTREE_DURABLE" in entry.env for entry in entries)
    if working and not (is_durable or any(_is_set("durable", entry.engine) for entry in entries)):
        print(OFFER, file=sys.stderr)
    elif working and "durable" in flags:
        print(MEANING, file=sys.stderr)
    if working:
        _tell_of_sandbox([entry.engine for entry in entries if "--sandbox" not in entry.arguments], flags)
    for name, failure in faults.items():
        print(printable(f'{parser.prog}: the entry "{name}" cannot start yet. {failure.message}'), file=sys.stderr)
    return int(bool(faults) and after == before)


def make_parser() -> Parser:
    parser = Parser("setup", DESCRIPTION, "acptree setup zed", "TARGET [options]")
    parser.add_argument("target", metavar="TARGET", help="one of the above")
    parser.add_argument("--yes", "-y", action="store_true", help="apply the change without asking")
    parser.add_argument("--file", type=Path, metavar="PATH", help="Zed's settings.json, if it is not the usual one")
    parser.add_argument(
        "--engine", action="append", type=installed.engine_name, help="this one, installed or not; repeatable"
    )
    parser.add_argument("--durable", action="store_true", help="let threads work on after the editor has gone")
    parser.add_argument("--sandbox", action="store_true", help="keep an agent's commands to its project")
    group = parser.add_argument_group("pi-extension")
    group.add_argument("--project", action="store_true", help="for this folder's project, and not for every one")
    group.add_argument("--remove", action="store_true", help="take the extension away")
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    options = parser.parse(argv)
    installed.print_in_utf8()
    target = options.target.lower()
    machine = Machine()
    if target not in TARGETS:
        parser.error(f"there is no target {options.target!r}.{suggestion(target, TARGETS)}")
    if target == "pi-extension":
        return pi_extension.set_up(parser, project=options.project, remove=options.remove)
    if options.project or options.remove:
        parser.error("--project and --remove go with the target pi-extension.")
    engines = options.engine or [
        name
        for name, finder in finders().items()
        if not isinstance(installed.find_engine(finder, machine, Place()), Failure)
    ]
    trial = tried_sandbox() if options.sandbox else None
    if trial and not trial.works:
        parser.exit(1, f"{parser.prog}: nothing was changed. {trial.words}\n")
    flags = [name for name in ("durable", "sandbox") if getattr(options, name)]
    commands = {
        engine: (*installed.command_for(engine, machine), *(f"--{name}" for name in _flags_for(engine, flags)))
        for engine in engines
    }
    if target in BLOCKS:
        if not commands:
            parser.exit(1, f"{parser.prog}: {NO_ENGINE}\n")
        print(BLOCKS[target](commands))
        if not (options.durable or any(_is_set("durable", engine) for engine in commands)):
            print(OFFER, file=sys.stderr)
        _tell_of_sandbox([engine for engine, words in commands.items() if "--sandbox" not in words], flags)
        return 0
    path = Path(os.path.expanduser(options.file)) if options.file else installed.zed_settings(machine)
    return zed(parser, path, commands, options.engine or list(finders()), flags, yes=options.yes)

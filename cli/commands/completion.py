"""`acptree completion`, and the answers that its script asks for at each Tab."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import argcomplete
from argcomplete.completers import DirectoriesCompleter, FilesCompleter
from argcomplete.lexers import split_line

from acptree.cli import flags
from acptree.cli.client import run_flags
from acptree.cli.listing import one_line, short_ids
from acptree.cli.parser import Parser
from acptree.protocol.identity import NAME
from acptree.runtimes.interface.settings import OneOf
from acptree.runtimes.registry import ENGINES, finders

DESCRIPTION = """Prints the script with which a shell completes acptree's commands, flags and threads.

  bash   add to ~/.bashrc:                     eval "$(acptree completion bash)"
  zsh    add to ~/.zshrc, after compinit:      eval "$(acptree completion zsh)"
  fish   add to ~/.config/fish/config.fish:    acptree completion fish | source"""
SHELLS = OneOf("bash", "zsh", "fish")

Offers = Iterable[str] | Mapping[str, str]  # the words, or each with what it means


def make_parser() -> Parser:
    parser = Parser("completion", DESCRIPTION, "acptree completion bash", "bash|zsh|fish")
    parser.add_argument("shell", type=SHELLS, metavar="SHELL", help="bash, zsh or fish")
    return parser


def run(argv: list[str]) -> int:
    print(argcomplete.shellcode([NAME], use_defaults=False, shell=make_parser().parse(argv).shell))
    return 0


def _threads(*, with_names: bool = True) -> Offers:
    """Offer each thread that has had a prompt. This reads our own files, and waits for no adapter or engine."""
    from acptree.state.summaries import summaries

    titles = {stored.id: one_line(summary.title or "") for stored, summary in summaries()}
    offers = {short: titles[whole] for whole, short in short_ids(list(titles)).items()}
    return offers | ({name: titles.get(thread, "") for name, thread in _names().items()} if with_names else {})


def _names() -> dict[str, str]:
    from acptree.cli.client.names import all_names

    return {each.name: each.thread for each in all_names()}


def _after_threads(parsed_args: argparse.Namespace) -> Offers:
    from acptree.cli.commands.threads import VERBS

    verb, *words = parsed_args.words or [""]
    if not verb:
        return filter(None, VERBS)
    wanted = VERBS.get(verb, ("",))[0]
    return _threads() if wanted.startswith("ID") and (not words or wanted.endswith("...")) else ()


def _targets() -> Offers:
    from acptree.cli.commands.setup import TARGETS

    return TARGETS


def _offers_for(parser: Parser, action: argparse.Action) -> Callable[..., Offers]:
    setting = parser.settings.get(action.dest.replace("_", "-"))
    choices = action.choices or getattr(setting.read if setting else action.type, "choices", None)
    match action.dest, action.metavar:
        case _ if choices:
            return lambda **_: choices
        case _, "DIR":
            return DirectoriesCompleter()
        case _, "FILE" | "PATH":
            return FilesCompleter()
        case "agent", _:
            return lambda **_: ENGINES
        case "served", _:
            return lambda **_: (*ENGINES, "agent")
        case "engine" | "engines", _:
            return lambda **_: list(finders())
        case "target", _:
            return lambda **_: _targets()
        case "session", _:
            return lambda **_: _threads(with_names=False)
        case "name", _:
            return lambda **_: list(_names())
        case "words", _:
            return lambda parsed_args, **_: _as_offers(_after_threads(parsed_args))
    return lambda **_: ()


def _as_offers(offers: Offers) -> Offers:
    return offers if isinstance(offers, Mapping) else list(offers)


def _parser_for(command: str, words: list[str]) -> Parser:
    """Return a parser that knows all that may follow a command, once these words have."""
    engine = next((word for word in words if word in ENGINES), None)
    parser = run_flags.with_engine_flags(engine) if command == "run" else flags.parser_of(command)
    if command == "serve":
        parser.add_argument("served")
    if command == "threads":
        parser.add_argument("words", nargs="*")
    settings = dict(parser.settings)
    if command in ("run", "serve", "config"):
        settings = flags.engine_parser(engine or "acp").settings | settings
    for setting in settings.values() if engine and command in ("serve", "config") else ():
        if setting.action.option_strings[0] not in parser.flags:
            parser.adopt(setting.action, "the engine")
    parser.settings = settings
    for action in parser.actions:
        action.completer = _offers_for(parser, action)  # type: ignore[attr-defined]
    return parser


def answer(summaries: Mapping[str, str]) -> None:
    """Give the shell what fits at the cursor, and exit. Only the command that is being typed is imported."""
    words: list[str] = []
    with suppress(KeyError, ValueError, argcomplete.ArgcompleteException):
        words = split_line(os.environ["COMP_LINE"], int(os.environ["COMP_POINT"]))[3][1:]
    top = argparse.ArgumentParser(NAME)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers()
    for name, summary in summaries.items():
        parents = [_parser_for(name, words[1:])] if words[:1] == [name] else []
        commands.add_parser(name, help=summary, parents=parents, add_help=False)
    argcomplete.autocomplete(top, always_complete_options=False)

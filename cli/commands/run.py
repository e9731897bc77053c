"""`acptree run`."""

import argparse
import gc
import os
import re
import sys
from contextlib import ExitStack

from acptree.cli import flags
from acptree.cli.client.piped import PipedInput
from acptree.cli.client.run_options import FAILED, LIMIT, RunOptions
from acptree.cli.commands import stdio
from acptree.cli.parser import Parser, split_command
from acptree.runtimes.discovery import node
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.settings import word
from acptree.runtimes.interface.spec import Serving
from acptree.runtimes.registry import ENGINES, spec_of
from acptree.supervision.process.spawn import adopt_orphans

DESCRIPTION = """Sends one prompt to an agent, together with whatever is piped in.
The answer goes to standard output, and tool activity to standard error.
The exit status is 0 for a normal end, 1 for a failure, 2 for a mistake in the command, 3 for a limit,
4 if there is no such thread, 5 if something was refused for want of a person, and 130 for an interrupt."""

EXAMPLE = """git diff | acptree run pi "Review this"
  acptree run pi "Fix the tests" --allow run:pytest --allow "edit:src/**" --max-time 900
  acptree run "gemini --acp" "Explain main.py\""""

# The pairs of flags that make no sense together.
CLASHES = {
    "session": ("name", "worktree", "no_save"),
    "name": ("no_save",),
    "detach": ("no_save",),
    "json": ("quiet",),
}


def _parser() -> Parser:
    parser = Parser("run", DESCRIPTION, EXAMPLE)
    add = parser.add_argument
    add("agent", metavar="AGENT", help="an engine's name, or the quoted command line of any ACP agent")
    add("prompt", metavar="PROMPT", help="what to ask, or - to read it from standard input")
    add("--cwd", metavar="DIR", help="the project (default: this folder)")
    add("--model", help="the model, by its id or its name")
    add("--approve", type=word, choices=("all", "reads", "none"), help="which tool calls to allow without a person")
    add("--session", metavar="ID", help="continue the thread whose id is, or begins with, this")
    add("--name", help="make or continue the project's thread of this name")
    add("--detach", action="store_true", help="leave the turn to the host, and print the thread's id")
    add("--no-save", action="store_true", help="delete the thread afterwards, so that no history shows it")
    add("--worktree", action="store_true", help="work in a new git worktree and branch, which --name names")
    add("--setup", type=flags.command_line, metavar="COMMAND", help="run this in the new worktree first, in a shell")
    add("--quiet", action="store_true", help="print the final answer alone")
    add("--json", action="store_true", help="print one JSON object per line instead of text")
    add("--permission", type=word, choices=[mode.value for mode in Mode], help="the permission mode to run in")
    add("--asking-mode", metavar="ID", help="the mode in which an agent that acptree does not know asks first")
    flags.add_guard_flags(parser)
    flags.add_sweep_flags(parser)
    return parser


def _engine(parser: Parser, line: str) -> tuple[str, list[str]]:
    """An engine's name and its options, also for the command line of any ACP agent."""
    name, *rest = split_command(parser, "AGENT", line)
    # An agent's program can have the name of its engine, as in `opencode acp`.
    known = spec_of(name.lower()).known_as if name.lower() in ENGINES else None
    is_command_line = known and known.command == name and rest and not rest[0].startswith("-")
    if name.lower() in ENGINES and not is_command_line:
        return name.lower(), rest
    program = node.chosen_program(name, node.Machine())
    if program is None:
        parser.error(f"{name} is neither an engine ({', '.join(ENGINES)}) nor a program that can be run.")
    return "acp", ["--", program, *rest]


def _passed_on(options: argparse.Namespace) -> list[str]:
    """The flags of the run that are the engine's too."""
    memory = options.max_memory and f"{options.max_memory / 2**20:f}M"
    limits = {"memory": memory, "processes": options.max_processes, "time": options.max_time, "cost": options.max_cost}
    limits["turns"] = options.max_turns
    passed = [f"--{name}={each}" for name in ("deny", "allow", "keep") for each in getattr(options, name)]
    passed += [f"--max-{name}={value}" for name, value in limits.items() if value]
    modes = {"permission": options.permission, "asking-mode": options.asking_mode}
    passed += [f"--{name}={value}" for name, value in modes.items() if value]
    if options.reap == "all":
        passed.append("--reap=all")
    if options.sandbox:
        passed.append("--sandbox")
    if options.until:
        passed.append(f"--until={options.until}")
    return passed


def remark(text: str) -> None:
    print(f"acptree run: {text}", file=sys.stderr, flush=True)


def joined(piped: bytes, prompt: str) -> str:
    """The input and then the prompt, as in `pi -p`. The prompt is first if either looks like a slash command."""
    try:
        text = piped.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        # One old file in a diff should not stop its review.
        remark(f"standard input is not all UTF-8 (at byte {error.start}), and such bytes are sent as U+FFFD.")
        text = piped.decode("utf-8-sig", errors="replace")
    if not text.strip():
        return prompt
    text = text.strip("\r\n")
    is_prompt_first = any(re.match(r"\s*/[^\s/]+(\s|$)", each) for each in (prompt, text))
    return f"{prompt} \n\n{text}" if is_prompt_first else f"{text}\n\n{prompt}"


def _check(parser: Parser, options: argparse.Namespace) -> None:
    for one, others in CLASHES.items():
        for other in others:
            if getattr(options, one) and getattr(options, other):
                parser.error(f"--{one} cannot be used with --{other.replace('_', '-')}.")
    # A script's unset variable must not quietly start a new thread.
    for name in ("session", "name", "model"):
        if getattr(options, name) == "":
            parser.error(f"--{name} is empty.")


def _run_options(parser: Parser, options: argparse.Namespace) -> RunOptions:
    _check(parser, options)
    engine, own = _engine(parser, options.agent)
    cwd = os.path.abspath(os.path.expanduser(options.cwd or "."))
    if not os.path.isdir(cwd):
        parser.error(f"--cwd: there is no folder {cwd}.")
    try:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig") if options.prompt == "-" else options.prompt
    except UnicodeDecodeError as error:
        parser.error(f"the prompt on standard input is not UTF-8 (at byte {error.start}).")
    if not prompt.strip():
        parser.error("the prompt is empty.")
    passed = _passed_on(options)
    narrow = options.approve in ("reads", "none")
    # The words of another agent are its command, and those of our own engines are flags.
    is_other_agent = engine == "acp"
    given = [each for each in passed if not each.startswith("--max-time")]  # A guest keeps its own time.
    if not is_other_agent:
        given += [each for each in own if each not in ("--", "--no-spare")]
    settings = [each.partition("=")[0] for each in given]
    if options.model:
        settings.append("--model")
    if narrow:
        settings.append(f"--approve {options.approve}")
    return RunOptions(
        engine,
        arguments=(*passed, *own),
        agent=(engine, *own) if is_other_agent else (engine,),
        cwd=cwd,
        is_cwd_given=options.cwd is not None,
        prompt=prompt,
        session=options.session,
        name=options.name,
        model=options.model,
        approve=options.approve,
        settings=tuple(settings),
        seconds=options.max_time,
        detach=options.detach,
        save=not options.no_save,
    )


def run(argv: list[str]) -> int:
    gc.disable()  # Starting up makes many objects. Its garbage is left to `reclaim_once`.
    parser = _parser()
    options = parser.parse(argv)
    level = flags.log_level(parser)
    asked = _run_options(parser, options)
    _, settings, wanted = stdio.configure(asked.engine, list(asked.arguments))
    # With full access nothing would ask, and so there would be nothing to refuse. The engine's own flag comes later.
    asks = options.approve in ("reads", "none") or (options.allow and not (options.approve or settings.sandbox))
    if asks and not (spec_of(asked.engine).takes_permission_once and settings.permission):
        asked = asked._replace(arguments=("--permission=ask", *asked.arguments))
        _, settings, wanted = stdio.configure(asked.engine, list(asked.arguments))
    if not isinstance(wanted, Serving):
        parser.error(f"{wanted.name} is a command of `acptree {asked.engine}`, and takes no prompt.")
    flags.start_trace(parser, settings.trace, asked.engine)
    adopt_orphans()
    worktree = None
    with ExitStack() as preparing:
        if options.worktree or options.setup or asked.name or asked.session:
            from acptree.cli.client import run_worktree

            worktree, cwd = run_worktree.choose(parser, options, asked) or (None, asked.cwd)
            asked = asked._replace(cwd=cwd)
            if worktree:
                preparing.enter_context(run_worktree.made_ready(parser, worktree, cwd, options.setup, remark))
        early = None if asked.detach else stdio.start_early(wanted)
        flags.start_logging(level)
        # Only now, so that the engine's start-up overlaps our own.
        import attrs
        import trio

        from acptree.cli.client.run import Run
        from acptree.cli.client.turn_printer import JsonConsole, QuietConsole, TextConsole
        from acptree.supervision.clock import AwakeClock

        runtime = wanted.runtime()
        config = attrs.evolve(stdio.session_config(settings), waits_for_exit=True)
        gc.freeze()
        gc.enable()
        piped = None if options.prompt == "-" else PipedInput()
        prompt = joined(piped.wait(remark), asked.prompt) if piped else asked.prompt
    if options.json:
        console: TextConsole = JsonConsole()
    else:
        console = QuietConsole() if options.quiet else TextConsole()
    work = Run(asked._replace(prompt=prompt), console)
    status = trio.run(work.carry_out, runtime, config, early, clock=AwakeClock())
    if worktree and (work.result.stop_reason == "detached" or not worktree.remove_if_untouched()):
        work.result.worktree = {"path": worktree.path, "branch": worktree.branch}
    console.ended(work.result)
    if piped and piped.came_late:
        console.warn("standard input came after the prompt had gone, and the agent did not see it.")
        status = status or FAILED
    if not console.output.drain(work.deadline):
        console.warn("nobody was reading standard output, so the rest of it is lost.")
        status = status or LIMIT
    elif console.output.error:
        console.warn(f"standard output could not be written: {console.output.error}")
        status = status or FAILED
    console.output.drain(work.deadline)
    return status

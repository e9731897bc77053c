"""`acptree run`."""

import os
import re
import shlex
import sys

from acptree.cli import flags
from acptree.cli.parser import Parser, own_command
from acptree.cli.terminal.piped import PipedInput
from acptree.runtimes.discovery import node
from acptree.runtimes.registry import ENGINES
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

DESCRIPTION = """Sends one prompt to an agent, together with whatever is piped in.
The answer goes to standard output, and tool activity to standard error.
The exit status is 0 if the turn ended normally, 1 if it did not, and 2 for a mistake in the command."""


def agent_command(parser: Parser, line: str) -> tuple[str, ...]:
    """An engine's name with any of its options, or the command line of any ACP agent."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)
    except ValueError as error:
        parser.error(f"AGENT is not a command line: {error}.")
    if not words:
        parser.error("AGENT is empty.")
    if words[0].lower() in ENGINES:
        return (*own_command(), words[0].lower(), *words[1:])
    program = node.chosen_program(words[0], node.Machine())
    if program is None:
        parser.error(f"{words[0]} is neither an engine ({', '.join(ENGINES)}) nor a program that can be run.")
    return (program, *words[1:])


def remark(text: str) -> None:
    print(f"acptree run: {text}", file=sys.stderr, flush=True)


def joined(piped: bytes, prompt: str) -> str:
    """The input and then the prompt, as in `pi -p`. A slash command stays first, or it would be none."""
    try:
        text = piped.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        # One old file in a diff should not stop its review.
        remark(f"standard input is not all UTF-8 (at byte {error.start}), and such bytes are sent as U+FFFD.")
        text = piped.decode("utf-8-sig", errors="replace")
    if not text.strip():
        return prompt
    text = text.strip("\r\n")
    return f"{prompt} \n\n{text}" if re.match(r"/[\w:-]+(\s|$)", prompt) else f"{text}\n\n{prompt}"


def run(argv: list[str]) -> int:
    example = 'git diff | acptree run pi "Review this"\n  acptree run "opencode acp" "Explain main.py"'
    parser = Parser("run", DESCRIPTION, example)
    parser.add_argument("agent", metavar="AGENT", help="an engine's name, or the quoted command line of any ACP agent")
    parser.add_argument("prompt", metavar="PROMPT", help="what to ask, or - to read it from standard input")
    parser.add_argument("--session", metavar="ID", help="continue this thread")
    parser.add_argument("--cwd", metavar="DIR", default=".", help="the project (default: this folder)")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line instead of text")
    flags.add_sweep_flags(parser)
    options = parser.parse(argv)
    level, command = flags.log_level(parser), agent_command(parser, options.agent)
    cwd = os.path.abspath(os.path.expanduser(options.cwd))
    if not os.path.isdir(cwd):
        parser.error(f"--cwd: there is no folder {cwd}.")
    try:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig") if options.prompt == "-" else options.prompt
    except UnicodeDecodeError as error:
        parser.error(f"the prompt on standard input is not UTF-8 (at byte {error.start}).")
    if not prompt.strip():
        parser.error("the prompt is empty.")

    adopt_orphans()
    agent = Spawned(Launch(command, cwd, dict(os.environ), flags.spared(options)))
    flags.start_logging(level)
    import trio

    from acptree.cli.terminal.turn_printer import JsonConsole, TextConsole, converse

    piped = None if options.prompt == "-" else PipedInput()
    prompt = joined(piped.wait(remark), prompt) if piped else prompt
    console = JsonConsole() if options.json else TextConsole()
    status = trio.run(converse, options.agent, agent, options.session, prompt, console)
    if piped and piped.came_late:
        remark("standard input came after the prompt had gone, and the agent did not see it.")
        return status or 1
    return status

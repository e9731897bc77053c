"""`acptree run`."""

import gc
import os
import re
import sys
from contextlib import ExitStack

from acptree.cli import flags
from acptree.cli.client import run_flags
from acptree.cli.client.piped import PipedInput
from acptree.cli.client.run_flags import make_parser
from acptree.cli.client.run_options import FAILED, LIMIT, RunOptions
from acptree.cli.commands import stdio
from acptree.cli.parser import Parser
from acptree.runtimes.interface.settings import Options
from acptree.runtimes.interface.spec import Serving
from acptree.supervision.process.spawn import adopt_orphans

NARROW = ("reads", "none")  # the values of --approve that refuse something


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


def _asked(parser: Parser, options: Options, line: run_flags.CommandLine, cwd: str) -> RunOptions:
    try:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig") if options.prompt == "-" else options.prompt
    except UnicodeDecodeError as error:
        parser.error(f"the prompt on standard input is not UTF-8 (at byte {error.start}).")
    if not prompt.strip():
        parser.error("the prompt is empty.")
    # Other agents are told apart by their command.
    has_command = line.engine == "acp" and "--" in line.arguments
    return RunOptions(
        line.engine,
        arguments=("--settings-of=run", *line.arguments),
        agent=(line.engine, *(line.arguments[line.arguments.index("--") :] if has_command else ())),
        cwd=cwd,
        is_cwd_given=options.cwd is not None,
        prompt=prompt,
        session=options.session,
        name=options.name,
        model=options.model,
        approve=options.approve,
        detach=options.detach,
        save=options.save,
    )


def _needs_asking(approve: str | None, settings: Options) -> bool:
    """Whether the run is to start in `ask`. With full access nothing would ask, so there would be nothing to refuse."""
    if settings.source("permission") == "flag" or settings.permission in ("plan", "ask"):
        return False
    if approve or settings.sandbox or not settings.allow:
        return approve in NARROW
    return settings.source("permission") == "default" or (
        settings.permission in ("full", None) and settings.source("allow") == "flag"
    )


def _configured(asked: RunOptions, project: str) -> tuple[RunOptions, stdio.Configured]:
    """Read the engine's settings for the run's project, and add to `asked` what follows from them."""
    engine = stdio.configure(asked.engine, list(asked.arguments), folder=project)
    settings = engine.options
    free = ("spare",) if asked.detach else ("spare", "max-time")  # A guest that stays keeps its own time.
    binding = [f"--{key}" for key in settings.given if settings.source(key) == "flag" and key not in free]
    if getattr(settings, "bb_permission", None):
        binding.append("--bb-permission")
    if asked.engine != "acp" and "--" in asked.arguments:
        binding += (word.partition("=")[0] for word in asked.arguments[asked.arguments.index("--") + 1 :][:1])
    if asked.model:
        binding.append("--model")
    if asked.approve in NARROW:
        binding.append(f"--approve {asked.approve}")
    asked = asked._replace(settings=tuple(binding), seconds=settings.max_time)
    if _needs_asking(asked.approve, settings):
        asked = asked._replace(arguments=("--permission=ask", *asked.arguments))
        engine = stdio.configure(asked.engine, list(asked.arguments), folder=project)
    return asked, engine


def _own_settings(parser: Parser, line: run_flags.CommandLine, project: str) -> Options:
    with flags.at_start(parser):
        options = flags.in_force(parser, line.given, command="run", folder=project)
        run_flags.settle_clashes(options)
    return options


def run(argv: list[str]) -> int:
    gc.disable()  # Starting up makes many objects. Its garbage is left to `reclaim_once`.
    parser = make_parser()
    with flags.at_start(parser):
        line = run_flags.read(parser, argv)
    project = flags.project_folder(parser, line.given.cwd or ".")
    options = _own_settings(parser, line, project)
    level = flags.log_level(parser)
    asked = _asked(parser, options, line, project)
    worktree = None
    if options.worktree or options.setup or asked.name or asked.session:
        from acptree.cli.client import run_worktree

        earlier = run_worktree.earlier_folder(asked, remark)
        if earlier:  # The tables that hold are those of the thread's folder, wherever it is continued from.
            project = earlier
            options = _own_settings(parser, line, project)
            asked = asked._replace(model=options.model, approve=options.approve, detach=options.detach)
        worktree, cwd = run_worktree.choose(parser, options, asked, earlier) or (None, asked.cwd)
        asked = asked._replace(cwd=cwd)
        if worktree:
            project = os.path.normpath(os.path.join(worktree.record.top, os.path.relpath(cwd, worktree.path)))
    asked, engine = _configured(asked, project)
    wanted = engine.wanted
    if not isinstance(wanted, Serving):
        parser.error(f"{wanted.name} is a command of `acptree {asked.engine}`, and takes no prompt.")
    flags.start_trace(parser, engine.options, asked.engine)
    adopt_orphans()
    with ExitStack() as preparing:
        if worktree:
            preparing.enter_context(run_worktree.made_ready(parser, worktree, asked.cwd, options.setup, remark))
        early = None if asked.detach else stdio.start_early(wanted)
        flags.start_logging(level)
        # Only now, so that the engine's start-up overlaps our own.
        import attrs
        import trio

        from acptree.cli.client.run import Run
        from acptree.cli.client.turn_printer import JsonConsole, QuietConsole, TextConsole
        from acptree.supervision.clock import AwakeClock

        runtime = wanted.runtime()
        config = attrs.evolve(stdio.session_config(engine), waits_for_exit=True)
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

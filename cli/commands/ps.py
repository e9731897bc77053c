"""`acptree ps`."""

import json
import os
import re
import stat
import sys
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import psutil
from rich.live import Live
from rich.table import Table
from rich.text import Text

from acptree.actors.status import running
from acptree.cli.listing import SHORT_ID, STYLES, age, one_line, short_path
from acptree.cli.parser import Parser
from acptree.cli.terminal.screen import console
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.trace.redact import HIDDEN, Redactor
from acptree.supervision.process.abandoned import sweep_abandoned

SAMPLE_SECONDS = 0.1
WATCH_SECONDS = 1.0
FAILURE_LINES = 8
# On macOS psutil raises SystemError for some processes.
UNKNOWN = (psutil.Error, OSError, SystemError)
SECRET_OPTION = re.compile(
    r"""((?:(?<!\S)--?[\w-]*(?:key|token|secret|passw|auth)[\w-]*[= ]|(?:key|token|secret|passw)\w*(?:=|: )))\S+""",
    re.IGNORECASE,
)

Below = defaultdict[int, list[psutil.Process]]


def snapshot(sample_seconds: float) -> list[Json]:
    """Each adapter's own account of its tree, with the commands under its children and what each process uses."""
    trees = running()
    if not trees:
        return trees
    below: Below = defaultdict(list)
    for pid in psutil.pids():
        with suppress(*UNKNOWN):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                below[process.ppid()].append(process)
    for tree in trees:
        _add_commands(tree, below)
        _mark_dropped(tree)
    trees = _nested(trees)
    sampled = []
    for node in (node for tree in trees for node in _nodes(tree) if node["pid"]):
        with suppress(*UNKNOWN):
            process = psutil.Process(node["pid"])
            process.cpu_percent()
            sampled.append((node, process))
    time.sleep(sample_seconds)
    for node, process in sampled:
        with suppress(*UNKNOWN):
            node |= {"memory": process.memory_info().rss, "cpu": process.cpu_percent()}
    return trees


def _nodes(node: Json) -> Iterator[Json]:
    yield node
    for child in node["children"]:
        yield from _nodes(child)


def _mark_dropped(tree: Json) -> None:
    dropped = {name for node in tree["children"] for name in node.pop("dropped", "").split()}
    for node in tree["children"]:
        if node["kind"] == "connection" and node["name"] in dropped:
            node["state"] = "dropped"


def _nested(trees: list[Json]) -> list[Json]:
    """An adapter that another has started, as `run` does, is shown there alone, and by its own account."""
    outermost = {tree["pid"]: tree for tree in trees}
    for node in [node for tree in trees for child in tree["children"] for node in _nodes(child)]:
        if inner := outermost.get(node["pid"]):
            node["children"] = inner["children"]
            node["nested"] = True
    nested = {node["pid"] for tree in trees for node in _nodes(tree) if node.pop("nested", False)}
    return [tree for tree in trees if tree["pid"] not in nested]


def _add_commands(node: Json, below: Below, *, private: bool = False) -> None:
    """An MCP server's arguments may hold its key, and it hands them on to what it starts. Those are `private`."""
    private = private or node["kind"] == "MCP server"
    for child in node["children"]:
        _add_commands(child, below, private=private)
    if keeper := int(node.pop("keeper", 0)):
        kept = below[keeper]
        node["pid"] = node["pid"] or (kept[0].pid if kept and sys.platform != "win32" else keeper)
        # The keeper inherits the jobs that a finished command left behind.
        jobs = [process for process in dict.fromkeys(below[node["pid"]] + kept) if process.pid != node["pid"]]
        for job in jobs:
            node["children"] += _commands([job], below, private=private or _may_be_server(job))
    # A person thinks of an actor and its one program as the same thing.
    programs = [child for child in node["children"] if child["kind"] == "process" and child["name"] == node["name"]]
    if programs and not node["pid"]:
        node["pid"] = programs[-1]["pid"]
        node["children"] = [child for child in node["children"] if child is not programs[-1]] + programs[-1]["children"]


def _may_be_server(process: psutil.Process) -> bool:
    """An engine can start MCP servers itself. It talks to them on their input, while a command's is the null device."""
    with suppress(OSError):
        return not stat.S_ISCHR(os.stat(f"/proc/{process.pid}/fd/0").st_mode)
    return True


def _commands(processes: list[psutil.Process], below: Below, *, private: bool) -> list[Json]:
    nodes = []
    for process in processes:
        with suppress(*UNKNOWN):
            # A title can hold the arguments too.
            name = (not private and _command_line(process)) or process.name().partition(" ")[0]
            facts = {"kind": "command", "name": name, "pid": process.pid, "started": process.create_time()}
            nodes.append({**facts, "children": _commands(below[process.pid], below, private=private)})
    return nodes


def _command_line(process: psutil.Process) -> str | None:
    # Without its variables there is no telling which of its arguments are secrets. Those of sudo are refused, and
    # macOS gives those that it hides as empty.
    with suppress(*UNKNOWN):
        if environment := process.environ():
            return SECRET_OPTION.sub(rf"\1{HIDDEN}", Redactor(environment).text(" ".join(process.cmdline()).strip()))
    return None


def _rows(node: Json, branch: str, stem: str, width: int) -> Iterator[list[Text | str]]:
    name = f'{node["name"][:SHORT_ID]} "{node["title"]}"' if "title" in node else str(node.get("editor", node["name"]))
    name += f" in {short_path(node['project'])}" if "project" in node else ""
    label = "" if node["kind"] == "command" else f"{node['kind']} "
    supervised = node["pid"] and branch and node["kind"] not in ("command", "spare")
    yield [
        Text.assemble(
            (branch, "dim"), (label, "bold"), one_line(name), f" (ACP v{node['acp']})" if "acp" in node else ""
        ),
        Text(node.get("state", ""), STYLES.get(node.get("state", ""), "")),
        str(node["pid"] or ""),
        f"{node['memory'] / 2**20:.0f} MB" if "memory" in node else "",
        f"{node['cpu']:.0f}%" if "cpu" in node else "",
        age(time.time() - node["started"]),
        ("never" if node["policy"].startswith("never") else "on next use") if supervised else "",
    ]
    if node.get("failure"):
        bar = "│  " if node["children"] else "   "
        words = f"last failure: {one_line(node['failure'])}"
        for line in textwrap.wrap(words, max(10, width - len(stem + bar)), max_lines=FAILURE_LINES, placeholder=" …"):
            yield [Text.assemble((stem + bar, "dim"), (line, "red"))]
    for child in node["children"]:
        last = child is node["children"][-1]
        yield from _rows(child, stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  "), width)


def table(trees: list[Json], width: int) -> Table | str:
    if not trees:
        return "No acptree is running."
    drawn = Table(box=None, pad_edge=False, header_style="dim")
    tree_width = max(20, width - 52)
    drawn.add_column("TREE", no_wrap=True, overflow="ellipsis", max_width=tree_width)
    for name in ("STATE", "PID", "MEMORY", "CPU", "AGE", "RESTART"):
        drawn.add_column(name, no_wrap=True, justify="left" if name in ("STATE", "RESTART") else "right")
    for tree in trees:
        for row in _rows(tree, "", "", tree_width):
            drawn.add_row(*row)
    return drawn


def run(argv: list[str]) -> int:
    parser = Parser("ps", "Shows what each of your running adapters has under it.", "acptree ps --watch")
    parser.add_argument("--watch", action="store_true", help="keep it up to date, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print a JSON array; with --watch, one a second")
    options = parser.parse(argv)
    screen = console()
    if sys.platform != "win32":
        sweep_abandoned()  # Or it would say that nothing runs while a dead adapter's jobs do.

    def snapshots() -> Iterator[list[Json]]:
        yield snapshot(SAMPLE_SECONDS)
        while options.watch:
            time.sleep(WATCH_SECONDS / 2)
            yield snapshot(WATCH_SECONDS / 2)

    try:
        if options.watch and screen.is_terminal and not options.json:
            with Live(console=screen, auto_refresh=False) as live:
                for trees in snapshots():
                    live.update(table(trees, screen.width), refresh=True)
        for trees in snapshots():
            print(json.dumps(trees), flush=True) if options.json else screen.print(table(trees, screen.width))
    except PermissionError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return 0

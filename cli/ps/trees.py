"""The trees of the running adapters, with the processes below them."""

import os
import re
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.trace.redact import HIDDEN, Redactor
from acptree.state.running import running

# On macOS psutil raises SystemError for some processes.
UNKNOWN = (psutil.Error, OSError, SystemError)
SECRET_OPTION = re.compile(
    r"""((?:(?<!\S)--?[\w-]*(?:key|token|secret|passw|auth)[\w-]*[= ]|(?:key|token|secret|passw)\w*(?:=|: )))\S+""",
    re.IGNORECASE,
)

Below = defaultdict[int, list[psutil.Process]]


def snapshot(sample_seconds: float, meanwhile: Callable[[], object] = lambda: None) -> list[Json]:
    """Each adapter's own account of its tree, with the commands under its children and what each process uses."""
    trees = running()
    if not trees:
        return trees
    below: Below = defaultdict(list)
    for pid in psutil.pids():
        with suppress(*UNKNOWN):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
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
    sampled_at = time.monotonic() + sample_seconds
    meanwhile()
    time.sleep(max(0, sampled_at - time.monotonic()))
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
        inner = outermost.get(node["pid"])
        if inner:
            node["children"] = inner["children"]
            node["nested"] = True
    nested = {node["pid"] for tree in trees for node in _nodes(tree) if node.pop("nested", False)}
    return [tree for tree in trees if tree["pid"] not in nested]


def _add_commands(node: Json, below: Below, *, private: bool = False) -> None:
    """An MCP server's arguments may hold its key, and it hands them on to what it starts. Those are `private`."""
    private = private or node["kind"] == "MCP server"
    for child in node["children"]:
        _add_commands(child, below, private=private)
    keeper = int(node.pop("keeper", 0))
    if keeper:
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
        environment = process.environ()
        if environment:
            return SECRET_OPTION.sub(rf"\1{HIDDEN}", Redactor(environment).text(" ".join(process.cmdline()).strip()))
    return None

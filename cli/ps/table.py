"""Those trees as a table."""

import textwrap
import time
from collections.abc import Iterator

from rich.live import Live
from rich.table import Table
from rich.text import Text

from acptree.cli.client.screen import console
from acptree.cli.listing import SHORT_ID, STYLES, age, one_line, short_path
from acptree.protocol.jsonrpc.framing import Json

FAILURE_LINES = 8
# The glossary's words, for the kinds that the code calls otherwise.
LABELS = {"acptree": "adapter ", "connection": "editor ", "agent": "engine ", "command": "", "process": ""}
READERS = ("client", "output")  # of a program's output, which mean nothing to a person


def _rows(node: Json, branch: str, stem: str, width: int) -> Iterator[list[Text | str]]:
    name = f'{node["name"][:SHORT_ID]} "{node["title"]}"' if "title" in node else str(node.get("editor", node["name"]))
    name += f" in {short_path(node['project'])}" if "project" in node else ""
    label = "" if name == "host" and not branch else LABELS.get(node["kind"], f"{node['kind']} ")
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
    children = [child for child in node["children"] if child["kind"] not in READERS or child.get("failure")]
    if node.get("failure"):
        bar = "│  " if children else "   "
        words = f"last failure: {one_line(node['failure'])}"
        for line in textwrap.wrap(words, max(10, width - len(stem + bar)), max_lines=FAILURE_LINES, placeholder=" …"):
            yield [Text.assemble((stem + bar, "dim"), (line, "red"))]
    for child in children:
        last = child is children[-1]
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


def show(snapshots: Iterator[list[Json]], *, watch: bool) -> None:
    screen = console()
    if watch and screen.is_terminal:
        with Live(console=screen, auto_refresh=False) as live:
            for trees in snapshots:
                live.update(table(trees, screen.width), refresh=True)
    for trees in snapshots:
        screen.print(table(trees, screen.width))

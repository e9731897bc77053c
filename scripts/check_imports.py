"""Checks that imports point one way: cli → actors → runtimes, with protocol and supervision below them all.

No modules may import each other in a circle, not even under TYPE_CHECKING or inside a function.
"""

import ast
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MAY_IMPORT = {
    "cli": {"actors", "runtimes", "project", "state", "conformance", "protocol", "supervision"},
    "actors": {"runtimes", "project", "state", "protocol", "supervision"},
    "runtimes": {"state", "protocol", "supervision"},
    "project": {"state", "protocol", "supervision"},
    "state": {"protocol", "supervision"},
    "conformance": {"protocol", "supervision"},
    "protocol": set(),
    "supervision": set(),
}
# Each engine's folder, with the others that it may import. No other layer may know one engine from another.
ENGINES = {"pi_rpc": set(), "pi": {"pi_rpc"}, "atomic": {"pi_rpc"}, "zcode": set(), "acp": set()}
ENGINES |= {"claude": {"acp"}, "codex": {"acp"}, "opencode": {"acp"}}
# Delegates and `run` drive whatever agent they are given.
MAY_KNOW = {"actors": {"acp"}, "cli": {"acp"}}
# This module installs a file into one engine, and so must know it.
EXCEPTIONS = {("cli", "setup", "pi_extension"): {"pi_rpc"}}


def imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            dots = "." * node.level
            yield from ((node.lineno, f"{dots}{node.module}.{alias.name}") for alias in node.names)


def fault(place: tuple[str, ...], name: str) -> str | None:
    layer, folder = place[:2]
    package, other, engine, *_ = [*name.split("."), "", ""]
    if name.startswith("."):
        return "a relative import hides its direction"
    if layer == "tests":
        return "tests may not import the benchmarks" if package == "benchmarks" else None
    if package == "acptree" and other not in {layer, *MAY_IMPORT[layer]}:
        return f"{layer} may not import {other}"
    if layer == "runtimes":
        known = {folder, *ENGINES.get(folder, ())}
    else:
        known = EXCEPTIONS.get(place, MAY_KNOW.get(layer, set()))
    if (package, other) == ("acptree", "runtimes") and engine in ENGINES and engine not in known:
        return f"only its own folder may know the engine {engine}"
    return None


def circles(graph: dict[str, set[str]]) -> Iterator[str]:
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            graph[circle[0]].discard(circle[1])
            yield f"a circle of imports: {' → '.join(circle)}"


def faults(root: Path) -> Iterator[str]:
    found = {}
    for path in (path for layer in (*MAY_IMPORT, "tests") for path in sorted((root / layer).rglob("*.py"))):
        place = path.relative_to(root).with_suffix("").parts
        imported = list(imports(path))
        found[".".join(("acptree", *place))] = {name for _, name in imported}
        for line, name in imported:
            why = fault(place, name)
            if why:
                yield f"{path.relative_to(root)}:{line}: {why}"
    # A name is a module, or else something in one.
    yield from circles(
        {
            module: {name if name in found else name.rpartition(".")[0] for name in names} & found.keys()
            for module, names in found.items()
        }
    )


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent.parent)))
    print("\n".join(found) or "Imports point one way.")
    sys.exit(bool(found))

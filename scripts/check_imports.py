"""Checks that imports point one way: cli → actors → runtimes, with protocol and supervision below them all."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_IMPORT = {
    "cli": {"actors", "runtimes", "conformance", "protocol", "supervision"},
    "actors": {"runtimes", "protocol", "supervision"},
    "runtimes": {"protocol", "supervision"},
    "conformance": {"protocol", "supervision"},
    "protocol": set(),
    "supervision": set(),
}
ENGINES = ("acptree.runtimes.pi", "acptree.runtimes.pi_rpc", "acptree.runtimes.atomic", "acptree.runtimes.zcode")


def imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names)


def faults(root: Path) -> Iterator[str]:
    for layer, allowed in MAY_IMPORT.items():
        for path in sorted((root / layer).rglob("*.py")):
            for line, name in imports(path):
                package, other, *_ = [*name.split("."), ""]
                where = f"{path.relative_to(root)}:{line}"
                if name.startswith("."):
                    yield f"{where}: a relative import hides its direction"
                elif package == "acptree" and other not in {layer, *allowed}:
                    yield f"{where}: {layer} may not import {other}"
                elif layer == "actors" and ".".join(name.split(".")[:3]) in ENGINES:
                    yield f"{where}: actors may not know one engine from another"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent.parent)))
    print("\n".join(found) or "Imports point one way.")
    sys.exit(bool(found))

"""Installs Node, and named sets of npm packages, into .cache. Usage: toolchain.py [SET ...]"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"
NODE = CACHE / "node"
NODE_BIN = NODE if sys.platform == "win32" else NODE / "bin"

# Each set is installed in .cache/<name>. "pi" is always installed.
SETS = {
    "pi": ["@earendil-works/pi-coding-agent@1.11.0"],
    "clients": ["acpx@0.19.1", "@agentclientprotocol/sdk@2.14.0"],
    "peer": ["pi-acp@0.0.34"],
    "agents": [
        "@agentclientprotocol/claude-agent-acp@0.117.1",
        "@agentclientprotocol/codex-acp@2.14.1",
        "opencode-ai@1.19.5",
        "@google/gemini-cli@0.72.0",
    ],
}


async def install_node() -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["nodejs 24.*"], virtual_packages=machine)
    await rattler.install(records, NODE, cache_dir=CACHE / "conda", show_progress=False)


def install_set(name: str) -> None:
    folder, wanted = CACHE / name, " ".join(SETS[name])
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {wanted} into .cache/{name}", file=sys.stderr)
    path = f"{NODE_BIN}{os.pathsep}{os.environ['PATH']}"
    npm = shutil.which("npm", path=path) or "npm"
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    command = [npm, "install", "--prefix", str(folder), *quiet, *SETS[name]]
    subprocess.run(command, env={**os.environ, "PATH": path}, check=True, stdout=sys.stderr)
    stamp.write_text(wanted)


if __name__ == "__main__":
    if not (NODE / "installed").exists():
        print("Installing Node into .cache/node", file=sys.stderr)
        asyncio.run(install_node())
        (NODE / "installed").touch()
    for name in ["pi", *sys.argv[1:]]:
        install_set(name)

"""Installs Node and named sets of npm packages into .cache. Usage: toolchain.py [SET ...] [windows]"""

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
    # The ends of the range that the manual promises.
    "pi-oldest": ["@earendil-works/pi-coding-agent@0.81.1"],
    "pi-newest": ["@earendil-works/pi-coding-agent@latest"],
    "checkers": ["@biomejs/biome@2.6.12", "typescript@7.1.2", "@types/node@22.20.8"],
    "clients": ["acpx@0.19.1", "@agentclientprotocol/sdk@2.14.0"],
    "peer": ["pi-acp@0.0.34"],
    "daemon-peer": ["@victor-software-house/pi-acp@0.17.1"],
    "srt": ["@anthropic-ai/sandbox-runtime@0.0.84"],
    "extensions": ["pi-mcp-adapter@2.36.0"],
    "popular": [
        "pi-subagents@0.88.1",
        "pi-mcp-adapter@2.36.0",
        "pi-web-access@0.48.0",
        "@aliou/pi-processes@0.12.0",
        "@juicesharp/rpiv-todo@2.11.0",
    ],
    "agents": [
        "@agentclientprotocol/claude-agent-acp@0.117.1",
        "@agentclientprotocol/codex-acp@2.14.1",
        "opencode-ai@1.19.5",
        "@google/gemini-cli@0.72.0",
    ],
}

# From conda-forge, each in .cache/<name>. "node" is always installed, and on Linux so is "bubblewrap".
PROGRAMS = {
    "node": "nodejs 24.*",
    "bun": "bun",
    "neovim": "nvim",
    "emacs": "emacs",
    "bubblewrap": "bubblewrap 0.11.*",
    "socat": "socat",
    "ripgrep": "ripgrep",
    "git-2.25": "git 2.25.*",
    "git-2.30": "git 2.30.*",
}

# What the adapter itself imports on Windows.
WINDOWS_PACKAGES = ["attrs", "cattrs", "cffi", "filelock", "msgspec", "pathspec", "platformdirs", "psutil", "trio"]
WINDOWS_PACKAGES += ["stringzilla", "tree-sitter", "tree-sitter-bash", "xxhash"]


async def install_conda(folder: Path, packages: list[str], platform: str | None = None) -> None:
    import rattler

    print(f"Installing {', '.join(packages)} into .cache/{folder.name}", file=sys.stderr)
    target = rattler.Platform(platform) if platform else rattler.Platform.current()
    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
    )
    machine = [windows] if platform else rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, platforms=[target, "noarch"], virtual_packages=machine)
    await rattler.install(records, folder, cache_dir=CACHE / "conda", platform=target, show_progress=False)


def install_windows() -> None:
    """Install Python and Node for Windows, to run under Wine."""
    folder = CACHE / "windows"
    stamp = folder / "installed"
    wanted = " ".join(WINDOWS_PACKAGES)
    if not stamp.exists():
        asyncio.run(install_conda(folder, ["python 3.11.*", "nodejs 22.*"], "win-64"))
    if not stamp.exists() or stamp.read_text() != wanted:
        target = ["--target", str(folder / "Lib/site-packages"), "--platform=win_amd64", "--python-version=3.11"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--quiet", "--only-binary=:all:"]
        subprocess.run([*pip, *target, *WINDOWS_PACKAGES], check=True)
        stamp.write_text(wanted)


def install_set(name: str) -> None:
    folder = CACHE / name
    wanted = " ".join(SETS[name])
    stamp = folder / "installed"
    # Only the registry knows whether there is a newer `latest`.
    if stamp.exists() and stamp.read_text() == wanted and "@latest" not in wanted:
        return
    print(f"Installing {wanted} into .cache/{name}", file=sys.stderr)
    path = f"{NODE_BIN}{os.pathsep}{os.environ['PATH']}"
    npm = shutil.which("npm", path=path) or "npm"
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    # pi gives its extensions its own packages, whichever versions they ask for.
    peers = ["--legacy-peer-deps"] if name == "popular" else []
    command = [npm, "install", "--prefix", str(folder), *quiet, *peers, *SETS[name]]
    subprocess.run(command, env={**os.environ, "PATH": path}, check=True, stdout=sys.stderr)
    stamp.write_text(wanted)


def install_program(name: str) -> None:
    if not (CACHE / name / "installed").exists():
        asyncio.run(install_conda(CACHE / name, [PROGRAMS[name]]))
        (CACHE / name / "installed").touch()


def install_bubblewrap() -> None:
    """Put bubblewrap beside this Python, where acptree looks first."""
    install_program("bubblewrap")
    link = Path(sys.prefix) / "bin/bwrap"
    if not link.exists():
        link.unlink(missing_ok=True)
        link.symlink_to(CACHE / "bubblewrap/bin/bwrap")


if __name__ == "__main__":
    if sys.platform == "linux":
        install_bubblewrap()
    for name in ["node", "pi", *sys.argv[1:]]:
        if name == "windows":
            install_windows()
        elif name in PROGRAMS:
            install_program(name)
        else:
            install_set(name)
    os._exit(0)  # One of rattler's threads may still be at work, and would abort a Python that is shutting down.

"""Runs the suite against other people's agents, with loopback as the only network, and prints the table of results.

Usage, on Linux, after `scripts/setup peer agents`: python -m tests.conformance.other_agents FOLDER [NAME ...]
With --durable among the names, each agent is judged through `acptree agent --durable`.
The JSON reports, and one page that sets them side by side, go to FOLDER.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import attrs

from acptree.conformance.check import Level
from acptree.conformance.reports.page import to_html
from acptree.conformance.reports.stored import read_report
from tests.support.lab import ACPTREE, CACHE, NODE, PI

# By name: the profile, and the command.
AGENTS = {
    "claude": ("claude", "claude-agent-acp"),
    "codex": ("codex", "codex-acp"),
    "opencode": ("opencode", "opencode acp --hostname 127.0.0.1"),
    "gemini": ("gemini", "gemini --acp -m gemini-2.5-flash"),
    "pi-acp": ("pi", "pi-acp"),
}
# Atomic is in no registry, and speaks ACP only through an adapter. It is judged if it is on the PATH.
ATOMIC = shutil.which("atomic")
if ATOMIC:
    AGENTS["atomic"] = ("atomic", f"{ACPTREE} atomic --start-timeout=120")
PROGRAMS = [
    *([Path(ATOMIC).parent] if ATOMIC else []),
    CACHE / "agents/node_modules/opencode-linux-x64/bin",
    CACHE / "agents/node_modules/.bin",
    CACHE / "peer/node_modules/.bin",
    *(PI.parent, NODE.parent, "/usr/bin", "/bin", "/usr/sbin", "/sbin"),
]
DURABLE = (ACPTREE, "agent", "--durable", "--")
END_THREADS = f"--end-threads={shlex.quote(str(ACPTREE))} threads close --all"
LOOPBACK_ONLY = ["--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
OFFLINE = ["unshare", "--map-root-user", *LOOPBACK_ONLY]
# As root, Atomic would keep a database outside its home.
NOT_ROOT = ["--map-user=1000", "--map-group=1000", "--keep-caps"]


def judge(name, folder, *options, durable=False):
    profile, command = AGENTS[name]
    path = folder / f"{name}.json"
    path.unlink(missing_ok=True)
    options, through = ((*options, END_THREADS), DURABLE) if durable else (options, ())
    conform = [ACPTREE, "conform", "--profile", profile, "--json", path, *options, "--", *through, *command.split()]
    env = {**os.environ, "PATH": os.pathsep.join(map(str, PROGRAMS))}
    user = NOT_ROOT if name == "atomic" else ["--map-root-user"]
    subprocess.run(["unshare", *user, *LOOPBACK_ONLY, *conform], env=env, cwd=folder, stdout=subprocess.DEVNULL)
    report = read_report(path)
    return attrs.evolve(report, agent=f"Atomic behind {report.agent}") if name == "atomic" else report


def tables(reports):
    yield "| Agent | ACP | Must | Should | Beyond the spec | Verdict |\n|---|---|---|---|---|---|"
    for report in reports:
        for version in report.versions:
            tallies = " | ".join(report.tally(version, level) for level in Level)
            sound = not any(result.version == version for result in report.broken)
            verdict = "conformant" if sound else "not conformant"
            yield f"| {report.agent.rpartition('/')[2]} | v{version} | {tallies} | {verdict} |"
    yield "\n| Agent | Level | Failed checks |\n|---|---|---|"
    for report in reports:
        for level in Level:
            failed = [result for result in report.checks if result.failed and result.level is level]
            ids = [result.id for result in failed]
            names = [result.id if ids.count(result.id) == len(report.versions) else result.name for result in failed]
            if names:
                yield f"| {report.agent.rpartition('/')[2]} | {level} | `{'`, `'.join(dict.fromkeys(names))}` |"


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for name in sys.argv[2:] if name != "--durable"]
    reports = [judge(name, folder, durable="--durable" in sys.argv) for name in names or AGENTS]
    (folder / "agents.html").write_text(to_html(reports), encoding="utf-8")
    print("\n".join(tables(reports)))

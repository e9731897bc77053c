"""acptree before its own suite: real pi, real pi standing in for Atomic, the fake ZCode engine, and another agent."""

import json
import os

import attrs
import filelock
import pytest

from acptree.conformance.fixtures.environment import Target
from acptree.conformance.profile import Limits, Profile, Tool, load_profile
from acptree.conformance.results import Outcome
from acptree.conformance.runner import ONLY_ALONE, run_suite
from acptree.conformance.selection import select
from tests.conformance.targets import COMMAND, HERE, free_port, not_passed, reference
from tests.support.fakes.zcode.desktop import Bundle, providers
from tests.support.lab import ACPTREE, CACHE, NODE, PI

ENV = {
    "PATH": os.pathsep.join(map(str, (PI.parent, NODE.parent, "/usr/bin", "/bin"))),
    "NODE_COMPILE_CACHE": str(CACHE / "tmp/node"),
    "PI_SDK": PI.resolve().with_name("index.js").as_uri(),
}

# Skips that only say what acptree does not offer, or what this run cannot have. Any other hides a fault.
FAIR_SKIPS = (
    "the agent does not",
    "the agent did not send",
    "the agent sent no",
    "the agent has no",
    "the agent lists no",
)
FAIR_SKIPS += (
    "the agent advertises",
    "the agent reports no",
    "the profile names no",
    "nothing advertised",
    "the agent shows no",
    "needs ",
)

# Editors look for steering under the key that Claude's and Codex's adapters use, which has no prefix.
KNOWN = "The key 'steering' is reserved ("

STEPS = ("$TEXT", "Check: $TEXT")


def extended_pi():
    """pi has no tools of its own for questions, plans and subagents."""
    profile = load_profile("pi")
    tools = {
        "question": Tool("question"),
        "plan": Tool("plan", {"steps": list(STEPS)}),
        "subagent": Tool("subagent", {"task": "$TEXT"}),
    }
    files = {".pi/agent/extensions/tools.js": (HERE / "pi_tools.mjs").read_text()}
    files[".pi/agent/prompts/code review.md"] = "A template whose name will not do for a command."
    return attrs.evolve(profile, tools=profile.tools | tools, files=profile.files | files)


def pi(folder):
    return ("pi", "--mcp"), extended_pi(), {}


def atomic(folder):
    return ("atomic",), extended_pi(), {"ATOMIC_ACP_ATOMIC_COMMAND": str(PI)}


def zcode(folder):
    profile = Profile(
        files={".zcode/v2/provider_config.json": json.dumps(providers("$URL"))},
        tools={
            "shell": Tool("Bash", {"command": "$COMMAND"}),
            "write": Tool("Write", {"file_path": "$FILE", "content": "$TEXT"}),
            "plan": Tool(
                "TodoWrite", {"todos": [{"content": text, "status": "pending", "priority": "high"} for text in STEPS]}
            ),
            "read": Tool("Read", {"file_path": "$FILE"}),
            "question": load_profile("claude").tools["question"],
        },
        limits=Limits(stop_seconds=5),
    )
    env = {
        "ZCODE_NATIVE_ENTRY": str(Bundle(folder / "ZCode", node=NODE).entry),
        "FAKE_ZCODE_JOURNAL": str(folder / "journal"),
    }
    return ("zcode",), profile, env


def agent(folder):
    return ("agent", "--", *COMMAND), reference().profile, {"EVERYTHING": "1"}


def target(engine, folder, websocket=False):
    arguments, profile, env = engine(folder)
    if not websocket:
        return Target((str(ACPTREE), *arguments), profile=profile, env={**ENV, **env})
    address = f"127.0.0.1:{free_port()}"
    token = "a-token-for-this-test"
    server = (str(ACPTREE), "serve", arguments[0], "--listen", address, *arguments[1:])
    return Target(server, f"ws://{address}/acp", token, profile, {**ENV, **env, "ACPTREE_TOKEN": token})


async def judge(target, plan):
    report = await run_suite(target, plan, whole_traffic=False)
    assert report.versions == (1, 2)
    assert {name: why for name, why in not_passed(report).items() if not why.startswith((*FAIR_SKIPS, KNOWN))} == {}
    assert not_passed(report, Outcome.FAIL).keys() <= {"extensions.meta-keys@v2"}
    assert [result.detail for result in report.checks if result.detail.startswith(ONLY_ALONE)] == []


async def test_real_pi_passes_the_checks_of_a_plain_conversation(tmp_path):
    names = ["wire.schema", "extensions.root-keys", "prompts.text", "tools", "usage", "state.echo"]
    await judge(target(pi, tmp_path), select(names))


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("websocket", [False, True], ids=["stdio", "websocket"])
@pytest.mark.parametrize("engine", [pi, atomic, zcode, agent])
async def test_every_engine_passes_every_check(engine, websocket, tmp_path, tmp_path_factory):
    # Two suites at once slow pi's start so much that it is killed with its own lock files held.
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "suite.lock"):
        await judge(target(engine, tmp_path, websocket), select())

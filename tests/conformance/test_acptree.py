"""acptree before its own suite: real pi, real pi standing in for Atomic, and the fake ZCode engine."""

import json
import os

import pytest

from acptree.conformance.lab import Target
from acptree.conformance.plan import select
from acptree.conformance.profile import Limits, Profile, Tool, load_profile
from acptree.conformance.results import Outcome
from acptree.conformance.runner import ONLY_ALONE, run_suite
from tests.conformance.targets import not_passed
from tests.harness.lab import ACPTREE, CACHE, NODE, PI
from tests.runtimes.zcode.desktop import Bundle, providers

ENV = {
    "PATH": os.pathsep.join(map(str, (PI.parent, NODE.parent, "/usr/bin", "/bin"))),
    "NODE_COMPILE_CACHE": str(CACHE / "tmp/node"),
}

# Skips that only say what acptree does not offer, or what this run cannot have. Any other hides a fault.
FAIR_SKIPS = (
    "the agent does not",
    "the agent did not send",
    "the agent sent no",
    "the agent has no",
    "the agent lists no",
)
FAIR_SKIPS += ("the agent advertises", "the agent reports no", "the profile names no", "nothing advertised", "needs ")


def pi(folder):
    return ("pi",), load_profile("pi"), {}


def atomic(folder):
    return ("atomic",), load_profile("pi"), {"ATOMIC_ACP_ATOMIC_COMMAND": str(PI)}


def zcode(folder):
    profile = Profile(
        files={".zcode/v2/provider_config.json": json.dumps(providers("$URL"))},
        tools={
            "shell": Tool("Bash", {"command": "$COMMAND"}),
            "write": Tool("Write", {"file_path": "$FILE", "content": "$TEXT"}),
            "plan": Tool("TodoWrite", {"todos": [{"content": "Do it", "status": "pending", "priority": "high"}]}),
            "question": load_profile("claude").tools["question"],
        },
        limits=Limits(stop_seconds=5),
    )
    env = {
        "ZCODE_NATIVE_ENTRY": str(Bundle(folder / "ZCode", node=NODE).entry),
        "FAKE_ZCODE_JOURNAL": str(folder / "journal"),
    }
    return ("zcode",), profile, env


async def judge(engine, folder, names):
    arguments, profile, env = engine(folder)
    report = await run_suite(Target((str(ACPTREE), *arguments), profile=profile, env={**ENV, **env}), select(names))
    assert report.versions == (1, 2)
    assert not_passed(report, Outcome.FAIL) == {}
    assert {name: why for name, why in not_passed(report).items() if not why.startswith(FAIR_SKIPS)} == {}
    assert [result.detail for result in report.checks if result.detail.startswith(ONLY_ALONE)] == []


async def test_real_pi_passes_the_checks_of_a_plain_conversation(tmp_path):
    await judge(pi, tmp_path, ["wire.schema", "extensions.root-keys", "prompts.text", "tools", "usage", "state.echo"])


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("engine", [pi, atomic, zcode])
async def test_every_engine_passes_every_check(engine, tmp_path):
    await judge(engine, tmp_path, ["*"])

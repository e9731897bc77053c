"""What the model and the user are told of a sandbox."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from acptree.actors.session.features.sandbox.defaults import REGISTRIES
from acptree.project.rules.rule import Rule
from acptree.protocol.text import fenced, printable
from acptree.runtimes.interface.sandbox import NOTE
from acptree.supervision.sandbox.policy import Policy

MOST_IN_A_NOTE = 8
UNCONFINED = "A command has run outside the sandbox, so its turn was stopped. Check what it has done."
ALTERED = (
    "Commands in the sandbox see {} without its keys, and that file is in your repository.\n"
    "If the agent commits it, those lines are left out. `--allow read:PATH` shows it whole."
)
TRUSTED = (
    "The tool `{}` runs outside the sandbox.\n"
    "Extensions and MCP servers stay trusted, with whatever they start. `--deny tool:{}` refuses this one."
)


def how_to_ask(program: Path) -> str:
    ask = shlex.quote(str(program))
    return (
        f"If the task needs more, ask the user with one of these commands: `{ask} write PATH` (end a new folder's "
        f"path with a slash), `{ask} read PATH`, or `{ask} outside 'COMMAND'`, which runs one command outside."
    )


def instructions(ask: Path, temporary: Path) -> str:
    return (
        "Your commands run in a sandbox, and your file tools are held to the same policy. They can write the "
        "workspace, but not its hidden settings, such as .git/config, hooks, .envrc and .vscode. They cannot read the "
        "user's keys. Package registries can be reached, and the user is asked about any other host. Servers that you "
        f"start can be reached by the user. For scratch files use {temporary}, which commands also see as $TMPDIR. "
        f"{how_to_ask(ask)} Do not work around a refusal in another way."
    )


def note(refusals: Mapping[str, str], ask: Path) -> str:
    lines = [f"{what} {why}." for what, why in refusals.items()]
    if len(lines) > MOST_IN_A_NOTE:
        lines[MOST_IN_A_NOTE:] = ["It refused more of that kind."]
    return "\n".join([f"{NOTE} It refused the following. Nothing was run again.", *lines, how_to_ask(ask)])


def summary(policy: Policy, allow: Sequence[Rule], deny: Sequence[Rule], refused: Mapping[str, str]) -> str:
    """Return the answer to `/sandbox`. It looks at the disk."""

    def patterns(rules: Sequence[Rule], kind: str) -> list[str]:
        return [each.pattern for each in rules if each.kind == kind]

    def existing(paths: Iterable[str]) -> list[str]:
        return sorted(filter(os.path.exists, paths))

    sections = {
        "Commands can write these, but not the settings in them that would run a program": [
            *policy.workspace,
            *policy.git_folders,
        ],
        "They can also write": [*policy.temporary, *patterns(allow, "edit")],
        "They cannot write": patterns(deny, "edit"),
        "They have these caches, and what they add is kept apart from yours": existing(policy.caches),
        "They cannot read secret variables, or": [*existing(policy.hidden), *patterns(deny, "read")],
        "They can read all the same": patterns(allow, "read"),
        "They can connect to": [*patterns(allow, "host"), " ".join(REGISTRIES)],
        "They cannot connect to": patterns(deny, "host"),
        "Refused so far": [f"{what} {why}." for what, why in refused.items()] or ["Nothing."],
    }
    return "\n\n".join(f"{title}:\n\n" + fenced(printable("\n".join(rows))) for title, rows in sections.items() if rows)

"""What rules cover. Generated lines are run by real bash, where every program only notes that it ran."""

import random
import shutil
import subprocess

import pytest

from acptree.project.rules.matching import Allowed, Denied
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall

ALLOWED = [rule("run:good"), rule("run:tool safe")]
COMMANDS = ["good"] * 6 + ["tool safe"] * 3 + ["'good'", 'tool "safe"', "tool", "tool other", "bad", "goodish"]
WORDS = ["a", "-v", "bad", "'x y'", '"x;bad"', "'$(bad)'", "*", "a=b", "1", "é", '"a\\"b"', "2>&1", ">/dev/null"]
JOINS = [" && ", " || ", "; ", " | ", "\n", " & ", ";", "|", "&&\n"]
# Put in anywhere, also within a word.
TRICKS = [
    *("$(bad)", "`bad`", '"$(bad)"', '"`bad`"', "<(bad)", ">(bad)", "${x:-$(bad)}", "$((`bad`))", "$[`bad`]", "$x"),
    *(
        "$'\\''",
        '$"',
        "(bad)",
        "{ bad; }",
        "{bad,}",
        "x=1 ",
        "PATH=. ",
        "! ",
        "time ",
        "coproc ",
        "f() ",
        "a[`bad`]=1 ",
    ),
    *(
        ">out",
        ">>out",
        " 2>out",
        "&>out",
        ">&out",
        ">|out",
        "<>out",
        " 2>&1out",
        " >/dev/null bad",
        "<<<",
        "<<E\n",
        "\nE\n",
    ),
    *("\\", "\\\n", "\\ ", "\\\r\n", "\\;", "\\'", '\\"', "'", '"', "''", "#", " #", " # x\\\nbad", "\nbad", "\n\\bad"),
    *(
        "\r",
        "\t",
        "\v",
        "\f",
        "\xa0",
        "\u2028",
        "\ufeff",
        " ",
        "\n",
        ";",
        ";;",
        "&",
        "|",
        "|&",
        "[",
        "]",
        "[[",
        "~",
        "=",
    ),
    *(" == ", " =~ ", " - ", "\n-", "\n[", "\n'bad'", "?", "^", "%", "@", ",", ":", "+="),
]


def command(line):
    return Call("bash", ToolCall("id"), command=line)


def generated(chance):
    parts = []
    for _ in range(chance.randint(1, 3)):
        parts += [
            " ".join([chance.choice(COMMANDS), *chance.choices(WORDS, k=chance.randint(0, 2))]),
            chance.choice(JOINS),
        ]
    line = "".join(parts[:-1])
    for _ in range(chance.choice([0, 1, 1, 2, 3])):
        edges = [at for at, character in enumerate(f"{line} ") if character == " "]
        at = chance.choice(
            [chance.randint(0, len(line)), chance.choice(edges), min(chance.choice(edges) + 1, len(line))]
        )
        line = line[:at] + chance.choice(TRICKS) + line[at:]
    return line


@pytest.mark.parametrize("lines", [4_000, pytest.param(150_000, marks=[pytest.mark.full, pytest.mark.timeout(600)])])
def test_a_line_that_the_rules_cover_runs_nothing_else_and_writes_no_file(tmp_path, lines):
    programs = tmp_path / "programs"
    folder = tmp_path / "project"
    log = tmp_path / "log"
    programs.mkdir()
    folder.mkdir()
    for name in ("good", "goodish", "tool", "bad"):
        (programs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name} $1" >> {log}\n')
        (programs / name).chmod(0o755)
    # So that a misspelt name is seen to have been run too.
    (tmp_path / "start").write_text(f'command_not_found_handle() {{ printf "%s\\0" "unknown $1" >> {log}; }}\n')
    env = {"PATH": str(programs), "HOME": str(folder), "BASH_ENV": str(tmp_path / "start")}
    allowed = Allowed(ALLOWED, str(folder))
    chance = random.Random(lines)
    covered = [line for line in dict.fromkeys(generated(chance) for _ in range(lines)) if allowed.covers(command(line))]
    assert len(covered) > lines / 20
    ran = 0
    for line in covered:
        log.write_text("")
        subprocess.run([shutil.which("bash"), "-c", line], env=env, cwd=folder, input=b"", capture_output=True)
        entries = log.read_text().split("\0")[:-1]
        assert [each for each in entries if each != "tool safe" and not each.startswith("good ")] == [], repr(line)
        assert list(folder.iterdir()) == [], repr(line)
        ran += bool(entries)
    assert ran > len(covered) * 0.9


@pytest.mark.parametrize(
    ("line", "denied"),
    [
        ("git push origin", True),
        ("make && /usr/bin/git 'push'", True),
        ("A=1 git push > log", True),
        ("git >log push", True),
        ("git \\\n push", True),
        ("for x in a; do (git push); done", True),
        ('echo "$(git push)"', True),
        ("sudo -u me timeout 5 git push", True),
        ("bash -lc 'cd x; git push'", True),
        ("eval git push", True),
        ("if git push; then", True),
        ("git pull", False),
        ("echo git push", False),
        ("git commit -m 'git push'", False),
    ],
)
def test_a_deny_rule_finds_its_command_wherever_the_line_runs_it(line, denied):
    assert bool(Denied([rule("run:git push")], "/").rule_against(command(line))) == denied


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("python3 -m unittest -v", ["run:python3 -m unittest"]),
        ("good x && npm run test -- a | git status -s", ["run:npm run test", "run:git status"]),
        ("rm -rf build", ["run:rm -rf build"]),
        ("python3 -c 'print(1)'", ["run:python3 -c 'print(1)'"]),
        ("sudo rm -f a", ["run:sudo rm -f a"]),
        ("make > log", []),
    ],
)
def test_the_rule_on_offer_is_narrow_and_covers_the_call(line, offered):
    rules = Allowed(ALLOWED, "/").lacking(command(line)) or []
    assert list(map(str, rules)) == offered
    assert Allowed([*ALLOWED, *map(rule, offered)], "/").covers(command(line)) == bool(offered)


@pytest.mark.parametrize(
    ("glob", "path", "allowed", "denied"),
    [
        ("*.py", "a/b.py", True, True),
        ("*.py", "../b.py", False, True),
        ("./*.py", "a/b.py", False, False),
        ("src", "src/a/b", True, True),
        ("src/*.py", "src/a/b.py", False, False),
        ("src/**/*.py", "src/b.py", True, True),
        ("**", "a/.git/config", False, True),
        (".github/**", ".github/workflows/ci.yml", True, True),
        ("src/**", "SRC/a", False, True),
        ("../other/**", "../other/a", True, True),
        ("app/[id].js", "app/[id].js", True, True),
    ],
)
def test_a_glob_is_read_strictly_to_allow_and_generously_to_deny(tmp_path, glob, path, allowed, denied):
    call = Call("write", ToolCall("id"), writes=(str(tmp_path / path),))
    rules = [rule(f"edit:{glob}")]
    assert Allowed(rules, str(tmp_path)).covers(call) == allowed
    assert bool(Denied(rules, str(tmp_path)).rule_against(call)) == denied

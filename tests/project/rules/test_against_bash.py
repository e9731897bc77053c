"""Rules against real bash, which runs generated lines in a folder where every program only notes that it ran."""

import itertools
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from acptree.project.rules.allowed import Allowed
from acptree.project.rules.denied import Denied
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall

JOINS = [" && ", " || ", "; ", " | ", "\n", " & ", ";", "|", "&&\n", " && \\\n  ", " # a note\n"]
# Put in anywhere, also within a word. None has a slash, so a line that is run unjudged stays in its folder.
TRICKS = [
    *("$(bad)", "`bad`", '"$(bad)"', '"`bad`"', "<(bad)", ">(bad)", "${x:-$(bad)}", "$((`bad`))", "$[`bad`]", "$x"),
    *("$'\\''", '$"', "(bad)", "{ bad; }", "{bad,}", "x=1 ", "PATH=. ", "! ", "time ", "coproc ", "f() ", "$?", "$"),
    *(">out", ">>out", " 2>out", "&>out", ">&out", ">|out", "<>out", " 2>&1out", "<<<", "<<E\n", "\nE\n", " >&-"),
    *("\\", "\\\n", "\\ ", "\\\r\n", "\\;", "\\'", '\\"', "'", '"', "''", "#", " #", " # x\\\nbad", "\nbad", "\n\\bad"),
    *("\r", "\t", "\v", "\f", "\xa0", "\u2028", "\ufeff", " ", "\n", ";", ";;", "&", "|", "|&", "[", "]", "[[", "~"),
    *(" == ", " =~ ", " - ", "\n-", "\n[", "\n'bad'", "?", "^", "%", "@", ",", ":", "+=", "=", "a[`bad`]=1 "),
    *("(", ")", "`", "$(", "${x}", "${x#'}", "$((1<<2))", "\nE)", "\nE\nbad\n", "\n\tE\n", "<<-E", "<<'E'", "\\\\"),
]

ALLOWED = [rule("run:good"), rule("run:tool safe"), rule("run:git commit"), rule("run:only this $")]
COMMANDS = [
    *["good"] * 8,
    *["tool safe"] * 3,
    *("'good'", 'tool "safe"', "tool", "tool other", "bad", "goodish", "only this"),
    *("cd sub", "cd sub", "cd ..", "cd sub/..", "cd away", "cd away/..", "cd deep/../..", "cd missing", "cd", "cd -"),
    "git commit -m \"$(cat <<'E'\nIt's `bad` (or $(bad))\n\nbad\nE\n)\"",
    "git commit -m \"$(cat <<'E'\nIt's `bad` (really)\nbad\nE\n)\"",
    "git commit -F - <<'E'\n$(bad)\nbad\nE\ngood",
]
WORDS = ["a", "-v", "bad", "'x y'", '"x;bad"', "'$(bad)'", "*", "a=b", "1", "é", '"a\\"b"', "2>&1", ">/dev/null"]
WORDS += ["&>/dev/null", "$?", '"is $?"', "\\\n a", "# bad", "# it's `bad`", ">/dev/null bad"]

DENIED = [rule("run:git push"), rule("run:rm -rf"), rule("read:.env")]
FORBIDDEN = ["git push"] * 3 + ["git -C x push -q", "rm -rf a", "rm -f a -r", "rm -vfr a", "bad .env"]
HARMLESS = [
    "good",
    "good a",
    "good 2>&1 | grep -v a | good -20",
    "git status",
    "rm -f a",
    "echo 'a b'",
    "cat <<E\na\nE\ngood",
]
# Each runs what stands for the @.
RUNNING = [
    *("@", "(@)", "{ @; }", "echo $(@)", 'echo "$(@)"', "echo `@`", "cat <(@)", "x=$(@)", "echo ${x:-$(@)}"),
    *("if good; then @; fi", "for x in a; do @; done", "case a in a) @;; esac", "g() { @; }; g", "x=1 @", "! @"),
    *("env @", "wrap @", "command @", "eval @", "eval '@'", 'bash -c "@"', "sh -ec '@'", "trap '@' EXIT"),
    *("echo '@' | sh", "printf 'good\\n@\\n' | bash", "echo @ | xargs env", "bash <<< '@'", "x='@'; $x", "$(echo @)"),
    *("bash <<'E'\n@\nE\ngood", "cat <<F | sh\n@\nF\ngood", "cat <<G\n`@`\nG\ngood", "cat <<-H\n\t'$(@)'\n\tH\ngood"),
    *("cat >s <<'I'\n@\nI\nsh s", "echo '@' >t; . t", 'eval "$(echo @)"', "bash <(echo '@')", "echo '@' | (sh)"),
]
# In each of these it is only text, until a trick changes that.
QUOTING = [
    *("echo @", "echo '@'", 'echo "@"', "echo '$(@)'", 'echo "\\$(@)"', "echo '; @'", "good # @", "good # ; @"),
    *("echo a \\\n@", "grep -e '`@`' a", "echo $'\\'; @'", "cat <<E\n@\nE\ngood", "cat <<'E'\n$(@)\nE\ngood"),
    *("cat <<-E\n\t@\n\tE\ngood", "cat <<E <<'F'\n@\nE\n`@`\nF\ngood", "good \"$(cat <<'E'\n@\nE\n)\""),
]


class Ran(NamedTuple):
    folder: str
    program: str
    arguments: list[str]


class Bash:
    def __init__(self, folder):
        self.project = folder / "project"
        self._logs = (folder / f"{number}.log" for number in itertools.count())
        programs = folder / "programs"
        programs.mkdir()
        (self.project / "sub/inner").mkdir(parents=True)
        (self.project / "away").symlink_to(programs)
        (self.project / "deep").symlink_to("sub/inner")
        note = 'printf "%s\\0" "$(pwd -P)\1${0##*/}\1$*" >> "$LOG"'
        scripts = dict.fromkeys(("good", "goodish", "tool", "only", "bad", "git", "rm"), f"IFS='\1'; {note}")
        for name, script in {**scripts, "wrap": 'exec "$@"'}.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        for name in ("bash", "cat", "env", "grep", "xargs"):
            (programs / name).symlink_to(shutil.which(name))
        (programs / "sh").symlink_to(shutil.which("bash"))
        # So that a misspelt name is seen to have been run too.
        (folder / "start").write_text(f"command_not_found_handle() {{ set --; {note}; }}\n")
        self._env = {"PATH": str(programs), "HOME": str(folder), "BASH_ENV": str(folder / "start"), "FUNCNEST": "5"}

    def run(self, line):
        log = next(self._logs)  # A job in the background can outlast its line.
        log.touch()
        env = {**self._env, "LOG": str(log)}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(
            ["bash", "-c", line], env=env, cwd=self.project, start_new_session=True, **streams
        ) as bash:
            try:
                bash.communicate(timeout=5)
            except subprocess.TimeoutExpired:  # A few lines wait for input that never comes.
                os.killpg(bash.pid, signal.SIGKILL)
        entries = [each.split("\1") for each in log.read_bytes().decode(errors="replace").split("\0")[:-1]]
        log.unlink()
        return [Ran(folder, program, arguments) for folder, program, *arguments in entries]

    def files(self):
        return [path for path in self.project.rglob("*") if path.is_file()]


def command(line):
    return Call("bash", ToolCall("id"), command=line)


def joined(chance, commands):
    return commands[0] + "".join(chance.choice(JOINS) + each for each in commands[1:])


def with_tricks(chance, line):
    for _ in range(chance.choice([0, 1, 1, 2, 3])):
        edges = [at for at, character in enumerate(f"{line} ") if character in " \n"]
        at = chance.choice([chance.randint(0, len(line)), chance.choice(edges), chance.choice(edges) + 1])
        line = line[:at] + chance.choice(TRICKS) + line[at:]
    return line


def line_to_allow(chance):
    commands = [
        " ".join([chance.choice(COMMANDS), *chance.choices(WORDS, k=chance.choice([0, 0, 1, 2]))])
        for _ in range(chance.randint(1, 3))
    ]
    return with_tricks(chance, joined(chance, commands))


def line_to_deny(chance):
    line = chance.choice(FORBIDDEN)
    for _ in range(chance.choice([1, 1, 2])):
        line = chance.choice(chance.choice([RUNNING, QUOTING])).replace("@", line)
    commands = [line, *chance.choices(HARMLESS, k=chance.randint(0, 2))]
    chance.shuffle(commands)
    return with_tricks(chance, joined(chance, commands))


def is_allowed(ran):
    beginning = [ran.program, *ran.arguments[:1]]
    is_exact = ran.program == "only" and ran.arguments == ["this"]
    return ran.program == "good" or beginning in (["tool", "safe"], ["git", "commit"]) or is_exact


def is_forbidden(ran):
    flags = "".join(word for word in ran.arguments if word.startswith("-") and word[1:].isalpha())
    if ran.program == "rm":
        return "r" in flags and "f" in flags
    return (ran.program == "git" and "push" in ran.arguments) or (ran.program == "bad" and ".env" in ran.arguments)


def sizes(quick, full):
    return pytest.mark.parametrize(
        "lines", [quick, pytest.param(full, marks=[pytest.mark.full, pytest.mark.timeout(600)])]
    )


@sizes(3_000, 60_000)
def test_a_line_that_the_rules_cover_does_nothing_else(tmp_path, lines):
    bash = Bash(tmp_path)
    allowed = Allowed(ALLOWED, str(bash.project))
    chance = random.Random(lines)
    generated = dict.fromkeys(line_to_allow(chance) for _ in range(lines))
    covered = [line for line in generated if allowed.covers(command(line))]
    working = []
    for line in covered:
        ran = bash.run(line)
        assert [each for each in ran if not is_allowed(each)] == [], repr(line)
        assert [each for each in ran if not Path(each.folder).is_relative_to(bash.project)] == [], repr(line)
        assert bash.files() == [], repr(line)
        if ran:
            working.append(line)
    assert len(working) > lines / 20
    forms = ["cd sub", "# bad", "\\\n", "&>/dev/null", "$?", "$(cat <<'E'", "-F - <<'E'"]
    assert [form for form in forms if not any(form in line for line in working)] == []


@sizes(1_000, 20_000)
def test_a_line_that_the_rules_do_not_deny_runs_nothing_that_they_name(tmp_path, lines):
    bash = Bash(tmp_path)
    denied = Denied(DENIED, str(bash.project))
    chance = random.Random(lines)
    generated = dict.fromkeys(line_to_deny(chance) for _ in range(lines))
    passed = [line for line in generated if not denied.rule_against(command(line))]
    for line in passed:
        assert list(filter(is_forbidden, bash.run(line))) == [], repr(line)
        for path in bash.files():  # A script that an earlier line has left is out of a rule's sight.
            path.unlink()
    assert len(passed) > lines / 20


@pytest.mark.parametrize("form", RUNNING)
def test_each_form_that_is_meant_to_run_a_command_does(tmp_path, form):
    assert any(map(is_forbidden, Bash(tmp_path).run(form.replace("@", "git push"))))

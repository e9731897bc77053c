"""The commands that allow rules cover, and the rules that are offered for the others."""

import pytest

from acptree.project.rules.allowed import Allowed
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall

RULES = ["run:pytest", "run:echo", "run:git commit", "run:rm -rf build", "run:./check", "run:npm run build"]
RULES += ["run:git push $", "run:python3"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("CDPATH", raising=False)
    (tmp_path / "project/sub/build").mkdir(parents=True)
    (tmp_path / "project/sub/check").touch()
    (tmp_path / "project/away").symlink_to(tmp_path)
    return tmp_path / "project"


def command(line, **fields):
    return Call("bash", ToolCall("id"), command=line, **fields)


def allowed(project, texts=RULES):
    return Allowed(list(map(rule, texts)), str(project))


@pytest.mark.parametrize(
    "line",
    [
        *("cd PROJECT && pytest", "cd sub && pytest && cd .. && pytest", "cd sub; pytest", "cd sub && npm run build"),
        *("cd PROJECT && rm -rf build", "# First the tests\npytest  # it's quick", "pytest \\\n  -q &&\n echo a\n"),
        *("pytest &>/dev/null", "pytest > /dev/null 2>&1", 'pytest; echo "exit: $?" $?', "git push"),
        "pytest 2>&1 | echo a | echo b\npytest && echo c",
        "git commit -m \"$(cat <<'EOF'\nfix(a): Don't run `b`\n\nIt was $(slow).\nEOF\n)\"",
        "git commit -F - <<'EOF'\n1) Don't run `b`\nEOF",
    ],
)
def test_an_everyday_form_of_an_allowed_command_is_covered(project, line):
    assert allowed(project).covers(command(line.replace("PROJECT", str(project))))


@pytest.mark.parametrize(
    "line",
    [
        *("cd .. && pytest", "cd away && pytest", "cd && pytest", "cd - && pytest", "cd ~ && pytest", "cd sub"),
        *("cd a* && pytest", "cd missing && pytest", "echo || cd sub && cd .. && pytest", "cd sub; cd ..; pytest"),
        *("cd sub && rm -rf build", "cd sub && ./check", "git push --force", "echo $HOME", "echo a > b", "A=1 pytest"),
        *("echo a # b \\\ntouch c", "echo a#; touch c", "echo &>/dev/null touch c", "python3 <<'EOF'\nimport os\nEOF"),
        "git commit -F - <<EOF\n$(touch c)\nEOF",
        'git commit -m "$(cat <<EOF\n$(touch c)\nEOF\n)"',
        "git commit -m \"$(cat <<'EOF'\na\nEOF\ntouch c\nEOF\n)\"",
        "git commit -m \"$(cat <<'EOF'\n1) `touch c`\nEOF\n)\"",
    ],
)
def test_a_line_that_may_do_more_is_not_covered(project, line):
    assert not allowed(project).covers(command(line))


def test_cdpath_can_take_a_cd_elsewhere(project, monkeypatch):
    monkeypatch.setenv("CDPATH", "/usr")
    assert not allowed(project).covers(command("cd sub && pytest"))


def test_a_link_named_bash_does_not_make_another_shell_bash(project):
    (project / "bash").symlink_to("fish")
    assert not allowed(project).covers(command("echo a", shell=str(project / "bash")))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        (".venv/bin/pytest -q tests/test_a.py", ["run:.venv/bin/pytest"]),
        ("cd sub && pytest -q", ["run:pytest"]),
        ("mypy sub", ["run:mypy"]),
        ("git commit -m x", ["run:git commit"]),
        ("git add a && ruff check . | grep error", ["run:git add", "run:ruff check", "run:grep"]),
        ("python3.12 -m unittest -v", ["run:python3.12 -m unittest"]),
        ("npm run test -- a; make test", ["run:npm run test", "run:make test"]),
        ("cd sub && rm -rf build", ["run:cd sub $", "run:rm -rf build $"]),
        ("make > log", []),
        ("python3 -c 'a\nb'", []),
    ],
)
def test_the_offer_is_the_program_and_its_subcommand(project, line, offered):
    assert list(map(str, allowed(project, []).lacking(command(line)) or [])) == offered
    assert allowed(project, offered).covers(command(line)) == bool(offered)


@pytest.mark.parametrize(
    "line",
    [
        *("rm -rf build", "/bin/mv a b", "git clean -fd", "git reset --hard", "git -C sub status", "make clean"),
        *("bash", "sudo ls", "python3 a.py", "find . -name a", "uv run pytest", "npx tsc", "rtk git status", "git"),
        *("curl localhost", "git push", "npm install a", "python3 -m pip install a", "gh pr view", "tool -v delete a"),
    ],
)
def test_a_command_that_deletes_runs_others_or_uses_the_network_is_offered_whole(project, line):
    assert list(map(str, allowed(project, []).lacking(command(line)))) == [f"run:{line} $"]

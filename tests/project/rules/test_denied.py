"""The commands that a deny rule stops, and the everyday ones that it leaves alone."""

import time

import pytest

from acptree.project.rules.denied import Denied
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall

MESSAGE = "\"$(cat <<'EOF'\nDon't git push, or rm .env (yet)\nEOF\n)\""


@pytest.fixture
def denies(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in (".env", "uv.lock", "conf/key", "src/a.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "alias").symlink_to(".env")

    def denies(text, line, **fields):
        call = Call("bash", ToolCall("id"), command=line, **fields)
        return Denied([rule(text)], str(tmp_path)).rule_against(call) is not None

    return denies


@pytest.mark.parametrize(
    "line",
    [
        *("git push origin", "make && /usr/bin/git 'push'", "A=1 git push > log", "git >log push", "git \\\n push"),
        *("for x in a; do (git push); done", 'echo "$(git push)"', "if git push; then", "g\\it pu''sh", "git {push,}"),
        "npm test 2>&1 | grep -v warn | tail -20\ngit push origin main && echo pushed",
        *("cat <<EOF\n`git push`\nEOF", "cat <<EOF\n'$(git push)'\nEOF", "cat <<EOF | bash\ngit push\nEOF"),
        *("bash <<'EOF'\ngit push\nEOF", "ssh host <<< 'git push'", "python3 - <<'E'\nrun(['git', 'push'])\nE"),
        *("echo git push | sh", "printf 'ls\\ngit push' | sudo bash -s", "echo push | xargs git"),
        *("trap 'git push' EXIT", "bash -lc 'cd x; git push'", "eval git push", "watch 'git push'"),
        *("git -C . push", "git -c a=b --no-pager push", "rtk git push", "sudo -u me timeout 5 git push"),
        *("git rebase --exec='git push'", "git -c alias.p='!git push' p", "EDITOR='git push' git commit"),
        *("g=git; $g push", "for s in pull push; do git $s; done", "$(which git) push", "git $'\\x70ush'"),
        *("echo git push > a.sh && ./a.sh", "a=(git push); ${a[@]}", "echo 'unclosed; git push", "git stash push"),
    ],
)
def test_a_denied_command_is_found_however_the_line_runs_it(denies, line):
    assert denies("run:git push", line)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        *(("run:rm -rf", f"rm {flags}") for flags in ("-fr a", "-r -f a", "-v a -Rf", "--force --recursive a")),
        ("run:rm -r -f", "rm -rf a"),
        ("run:git push --force", "git push origin -uf"),
        ("run:git push -f", "git push --force-with-lease=main"),
        ("run:dd of=/dev/null", "a=(1); dd if=a of=/dev/null"),
        ("run:rm", "find . -exec rm {} +"),
        ("run:rm", "git rm a"),
        ("run:rm -rf $HOME", 'rm -fr "${HOME}"'),
        ("run:git push", "bash <(echo '$(echo g${x}it push)')"),
        ("run:git push", "echo git push >s${x}; sh s"),
        ("run:git push", "echo git push >&s; . s"),
        ("run:git push", "echo >&out'$(git push)'"),
        ("run:git push", "echo ${x:-$(git p`true`ush)}"),
        ("run:git push", "git {$(true)a,}push"),
        ("run:git push", "x=$(echo push); git $x"),
        ("run:rm -rf", "echo ${y:-$(rm $x-rf a)}"),
        ("run:rm", "rg --pre rm a"),
    ],
)
def test_a_rule_matches_other_spellings_of_its_command(denies, text, line):
    assert denies(text, line)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        *(("read:.env", line) for line in ("cat .env", "echo x > .env", "wc <src/../.env", "cat alias", "cat .e*")),
        *(("read:.env", line) for line in ("git show HEAD:.env", "node --env-file=.env a", "f=.env; cat $f")),
        *(("read:.env", line) for line in ("sh -c 'cat .env'", "python3 -c \"open('.env')\"", "cat .{env,x}")),
        *(("read:conf/key", line) for line in ("cd conf && cat key", "git -C conf diff key", "a=(1); cd conf; od key")),
        *(("read:~/.ssh", line) for line in ("cat ~/.ssh/id", 'cat "$HOME/.ssh/id"', "cd; ls .ssh")),
        *(("edit:*.lock", line) for line in ("echo > uv.lock", "sed -i s/a/b/ uv.lock", "rm *", "cat a | tee b.lock")),
        ("edit:src/**", "rm -rf src"),
        ("edit:*.lock", "ls uv.lock | xargs rm"),
        ("edit:notes", "touch notes"),
    ],
)
def test_a_denied_path_stops_a_command_that_names_it(denies, text, line):
    assert denies(text, line)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        *(("run:git push", line) for line in ("git pull", "echo git push", "git status # then git push")),
        *(("run:git push", line) for line in ("git commit -m 'git push'", 'git commit -am "fix push"')),
        *(("run:git push", line) for line in ("git log | grep push", "git ls-files | xargs grep push")),
        ("run:git push", f"source .venv/bin/activate && git add . && git commit -m {MESSAGE}"),
        ("run:git push", f"gh pr create --title 'On git push' --body {MESSAGE}"),
        ("run:git push", "git commit -F - <<'EOF'\ngit push\nEOF"),
        ("run:git push", "cat > notes.md <<'EOF'\nRun `git push`.\nEOF\ngit add notes.md"),
        *(("run:rm", line) for line in ("grep rm file", "docker run --rm a", "bash test.sh | grep rm", "which rm")),
        ("run:rm", 'for f in *.py; do grep -c rm "$f"; done'),
        ("run:rm", "rtk git commit -m 'Do not rm it'"),
        *(("run:rm -rf", line) for line in ("rm -f a", "rm -r a; ls -f")),
        *(("read:.env", line) for line in ("echo .env >> .gitignore", "cat .env.example", "ls src/*", "grep os.env a")),
        ("read:.env", f"git commit -m {MESSAGE}"),
        *(("edit:*.lock", line) for line in ("cat uv.lock", "uv sync", "python3 -c 'print(2 * 3)'")),
        ("edit:**", "git status 2>&1"),
        ("edit:.venv", ".venv/bin/pytest"),
    ],
)
def test_a_line_that_only_mentions_what_is_denied_is_let_through(denies, text, line):
    assert not denies(text, line)


def test_in_another_shell_every_word_of_the_line_counts(denies):
    assert denies("run:git push", "echo 'a\\' '; git push #'", shell="/usr/bin/fish")


def test_a_path_is_relative_to_the_folder_of_the_call(denies, tmp_path):
    assert denies("read:conf/key", "cat key", folder=str(tmp_path / "conf"))


@pytest.mark.full
@pytest.mark.parametrize("part", ["a ", "$(", "'\"", "{a,b}", "eval ", "x=$x$x; ", "cd a; ", "cat <<E\n", "\\"])
def test_a_very_long_line_is_judged_soon(denies, part):
    started = time.process_time()
    assert denies("run:git push", part * 10_000 + " \ngit push")
    denies("read:.env", part * 10_000)
    assert time.process_time() - started < 10

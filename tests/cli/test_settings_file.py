"""The settings file: what it takes, what wins, and what it says of a mistake."""

import json
import os
import subprocess
import sys

import pytest

from acptree.cli import flags
from acptree.cli.commands import stdio
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import REPLACED, BadSetting, seconds
from acptree.runtimes.registry import ENGINES
from tests.support.lab import ACPTREE


class User:
    def __init__(self, home):
        self.home = home
        self.file = home / ".config/acptree/config.toml"
        self.file.parent.mkdir(parents=True)
        (home / "shop/src").mkdir(parents=True)

    def options(self, text, *argv, engine="pi", folder="shop", **env):
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        machine = Machine({"HOME": str(self.home), "PATH": "/usr/bin:/bin", **env})
        return stdio.configure(engine, list(argv), machine, folder=str(self.home / folder)).options

    def acptree(self, *arguments, **env):
        env |= {"HOME": str(self.home)}
        return subprocess.run([ACPTREE, *arguments], env=env, cwd=self.home, input="", capture_output=True, text=True)


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


LAYERS = [
    "max-time = 1",
    "[pi]\nmax-time = 2",
    '[project."~"]\nmax-time = 3',
    '[project."~/shop"]\nmax-time = 4',
    '[project."~/shop".pi]\nmax-time = 5',
]


@pytest.mark.parametrize("count", range(1, len(LAYERS) + 1))
def test_the_nearest_table_wins_wherever_it_stands(user, count):
    top, *tables = LAYERS[:count]
    assert user.options("\n".join([top, *reversed(tables)])).max_time == count


def test_a_variable_beats_the_file(user):
    assert user.options("\n".join(LAYERS), ACPTREE_MAX_TIME="6s").max_time == 6


def test_a_flag_beats_a_variable(user):
    assert user.options("", "--max-time=7", ACPTREE_MAX_TIME="6").max_time == 7


def test_the_table_of_another_engine_or_of_a_command_does_not_count(user):
    assert user.options("[atomic]\nmax-time = 2\n[run]\nmax-time = 3").max_time is None


def test_rules_add_up(user):
    text = 'deny = "run:a"\n[pi]\ndeny = ["run:b", "run:a"]\n[project."~/shop"]\ndeny = ["run:c"]'
    options = user.options(text, "--deny=run:f", ACPTREE_DENY='["run:d", "run:e"]')
    assert [rule.pattern for rule in options.deny] == list("abcdef")


@pytest.mark.parametrize(
    ("table", "folder", "holds"),
    [
        ("~/shop", "shop/src", True),
        ("~/shop/", "link", True),
        ("~/link", "shop/src", True),
        ("~/shop", "shop/out", True),
        ("~/shop", "shopping", False),
        ("~/shop/src", "shop", False),
    ],
)
def test_a_project_has_the_folders_below_it_by_any_name(user, table, folder, holds):
    (user.home / "shopping").mkdir()
    (user.home / "link").symlink_to("shop")
    (user.home / "shop/out").symlink_to("../shopping")
    assert user.options(f'[project."{table}"]\nsandbox = true', folder=folder).sandbox is holds


def test_a_flag_turns_off_each_thing_that_the_file_can_turn_on(user):
    settings = flags.engine_parser("pi").settings
    booleans = [key for key, setting in settings.items() if setting.default is False]
    text = "".join(f"{key} = true\n" for key in booleans) + 'max-cost = 5\nuntil = "make"'
    assert all(getattr(user.options(text), key.replace("-", "_")) for key in booleans)
    options = user.options(text, *(f"--no-{key}" for key in booleans), "--max-cost=off", "--until=off")
    assert [key for key in (*booleans, "max-cost", "until") if getattr(options, key.replace("-", "_"))] == []


def test_false_takes_back_a_limit_of_a_wider_table(user):
    assert user.options("max-cost = 5\n[pi]\nmax-cost = false").max_cost is None


def test_a_flag_that_begins_with_no_is_a_key_too(user):
    assert user.options("no-checkpoints = true").checkpoints is False


def test_an_acptree_below_another_is_not_made_durable_by_the_file(user):
    assert user.options("durable = true", ACPTREE_TREE_1="1").durable is False


@pytest.mark.parametrize("form", ["\ufeff{}", "{}\r\n", "\ufeff{}\r\n\r\n"])
def test_a_file_reads_the_same_as_windows_saves_it(user, form):
    text = form.format('permission = "ask"\r\n[pi]\r\nuntil = """\r\nmake\r\ntest"""')
    assert user.options(text).until == "make\ntest"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('\r\npermision = "ask"', 2, "Did you mean permission?"),
        ('deny = [\n"run:a",\n]\n\nmax_time = 1', 5, "Did you mean max-time?"),
        ('[pi]\npermission = "aks"', 2, "Did you mean ask?"),
        ('#\ndeny = [\n"run:a",\n"rm"]', 2, "'rm' is not run:WORDS"),
        ('[claude]\nmax-time = "soon"', 2, "such as 90s"),
        ('deny = "run:git\xa0push"', 1, "non-breaking space"),
        ("max-time = true", 1, "not true or false"),
        ('sandbox = "maybe"', 1, "true/false"),
        ('until = ["make"]', 1, "no list"),
        ('[pi]\nargs = "--model x"', 2, "array of strings"),
        ('[pi]\nargs = ["--mode"]', 2, "cannot be passed to pi"),
        ("[cluade]", 1, "Did you mean claude?"),
        ('[projects."~/shop"]', 1, "Did you mean project?"),
        ('[pi.project."~/shop"]', 1, '[project."PATH".pi]'),
        ("[project]\nsandbox = true", 2, "absolute path"),
        ("[project.shop]", 1, "absolute path"),
        ('[project."~/work/*"]', 1, "no wildcard"),
        ('[project."~/other"]\ndurable = true', 2, "cannot be set for one project"),
        ('[project."~/other".pi]\ncommand = "pi"', 2, "cannot be set for one project"),
        ('[project."~/other".delegate.a]', 1, "cannot be set for one project"),
        ('command = "pi"', 1, "a table such as [pi]"),
        ('model = "big"', 1, "a table such as [run]"),
        ("[pi]\nheadless = true", 2, "a table such as [atomic]"),
        ("[claude]\nsleep-after = 1", 2, "does nothing for claude"),
        ('[run]\nsession = "a"', 2, "one command line only"),
        ('[pi]\ncommand = "./pi"', 2, "relative path"),
        ('notify = "bin/tell me"', 1, "relative path"),
        ('trace = "traces"', 1, "relative path"),
        ('notify = "no-such-program"', 1, "was not found"),
        ('deny = ["host:example.com"]', 1, "needs --sandbox"),
        ('[delegate.a]\ncommand = "a"\nstripEnv = []', 3, "Did you mean strip-env?"),
        ('[delegate.a]\ncommand = "./a"', 2, "relative path"),
        ('[delegate.a]\nlabel = "A"', 1, "a.command is missing"),
        ('until = "é"'.encode("latin-1"), 1, "not UTF-8"),
        ("\npermission = ask", 2, "goes in quotes"),
    ],
)
def test_a_mistake_stops_start_up_with_its_line(user, capsys, text, line, words):
    with pytest.raises(SystemExit):
        user.options(text)
    message = capsys.readouterr().err
    assert str(user.file) in message
    assert f"line {line}" in message
    assert words in message


def test_a_guard_that_an_engine_cannot_keep_is_refused_with_the_way_out(user, capsys):
    with pytest.raises(SystemExit):
        user.options("sandbox = true", engine="opencode")
    assert "line 1: For OpenCode, --sandbox is refused" in capsys.readouterr().err
    text = 'sandbox = true\nallow = ["host:example.com"]\n[opencode]\nsandbox = false\ncommand = "/bin/true"'
    assert user.options(text, engine="opencode").sandbox is False


def test_a_limit_on_cost_that_cannot_hold_is_refused_with_its_line(user, capsys):
    with pytest.raises(SystemExit):
        user.options("max-cost = 5", engine="codex")
    assert "line 1: For Codex, --max-cost is refused" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["missing.toml", "~/missing.toml"])
def test_a_named_file_must_be_there_and_be_no_projects(user, name):
    with pytest.raises(SystemExit):
        user.options("", ACPTREE_CONFIG=name)


def test_a_link_to_a_file_that_has_gone_stops_start_up(user):
    user.file.symlink_to("gone")
    assert "cannot be read" in user.acptree("pi").stderr


@pytest.mark.parametrize(
    ("platform", "env", "folder"),
    [
        ("linux", {"XDG_CONFIG_HOME": "/else"}, "/else"),
        ("linux", {"XDG_CONFIG_HOME": "relative"}, "/home/zoe/.config"),
        ("darwin", {}, "/home/zoe/.config"),
        ("win32", {"APPDATA": "/roaming"}, "/roaming"),
    ],
)
def test_the_file_is_in_the_users_configuration_folder(platform, env, folder):
    assert Machine({"HOME": "/home/zoe", **env}, platform).settings_file == f"{folder}/acptree/config.toml"


def test_each_replaced_name_stands_for_a_setting_or_a_delegate():
    ours = {each.variable for engine in ENGINES for each in flags.engine_parser(engine).settings.values()}
    assert [name for name in REPLACED if name not in ours and "DELEGATE" not in name] == []


def test_our_variable_beats_the_one_that_it_replaces(user):
    assert user.options("", ACPTREE_SILENCE_LIMIT="1m", PI_ACP_SETTLE_TIMEOUT_SECS="5").silence_limit == 60


@pytest.mark.parametrize(("text", "expected"), {"90": 90, "90s": 90, "15m": 900, "2H": 7200, "1h 30m": 5400}.items())
def test_a_duration_takes_a_unit(text, expected):
    assert seconds(text) == expected


def test_without_a_file_its_reader_is_not_imported(user):
    code = "import sys; from acptree.cli.commands import stdio; stdio.configure('pi', []); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env={"HOME": str(user.home)}, text=True).split()
    assert {"tomllib", "acptree.cli.settings", "acptree.runtimes.interface.settings_file"} & set(modules) == set()


@pytest.mark.full
def test_config_says_where_each_setting_came_from(user):
    user.file.write_text('deny = ["run:a"]\n[project."~/shop"]\nmax-time = "15m"\n[project."~/gone"]')
    arguments = ("config", "pi", "--cwd=shop", "--permission=plan")
    report = json.loads(user.acptree(*arguments, "--json", PI_ACP_ENABLE_MCP="1").stdout)
    rows = {row.pop("key"): row for row in report["settings"]}
    assert rows["deny"] == {"value": ["run:a"], "source": "file", "line": 1, "table": None}
    assert rows["max-time"] == {"value": 900, "source": "file", "line": 3, "table": 'project."~/shop"'}
    assert rows["mcp"] == {"value": True, "source": "variable", "name": "PI_ACP_ENABLE_MCP"}
    assert rows["permission"] == {"value": "plan", "source": "flag", "name": "--permission"}
    assert rows["checkpoints"] == {"value": True, "source": "default"}
    assert report["missingProjects"] == [str(user.home / "gone")]
    lines = [" ".join(line.split()) for line in user.acptree(*arguments).stdout.splitlines()]
    assert 'max-time "15m" line 3, in [project."~/shop"]' in lines


@pytest.mark.full
def test_config_shows_what_one_engine_has_and_no_key(user):
    delegate = '[delegate.a]\ncommand = "a"\nenv = {KEY = "hunter2222"}'
    user.file.write_text(f'[pi]\nargs = ["--api-key", "hunter2222"]\n[run]\nquiet = true\n{delegate}')
    shown = user.acptree("config").stdout
    assert {"pi.args", "run.quiet", "delegate.a"} <= set(shown.split())
    assert "hunter2222" not in shown + user.acptree("config", "--json").stdout


@pytest.mark.full
def test_doctor_finds_the_engine_that_the_file_names(user):
    user.file.write_text(f'[pi]\ncommand = "{os.path.realpath("/bin/false")}"')
    [pi] = json.loads(user.acptree("doctor", "pi", "--json", PATH="/usr/bin:/bin").stdout)["engines"]
    assert pi["facts"]["why"] == f"{user.file}, line 2, names it"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no FIFOs.")
def test_a_pipe_is_refused_since_it_can_be_read_only_once(user):
    reader, writer = os.pipe()
    os.close(writer)
    with open(reader), pytest.raises(BadSetting, match="is a pipe"):
        flags.settings_tables(Machine({"ACPTREE_CONFIG": f"/dev/fd/{reader}"}))


def test_a_broken_link_to_the_files_folder_is_not_taken_for_no_settings(user):
    user.file.parent.rmdir()
    user.file.parent.symlink_to(user.home / "dotfiles")
    with pytest.raises(BadSetting, match="cannot be read"):
        flags.settings_tables(Machine({"HOME": str(user.home)}))


@pytest.mark.parametrize("text", ["run:a,run:b", "read:a, read:b", "run:a run:b", "run:a\u200b", "run:git\xa0push"])
def test_a_rule_that_would_never_match_is_refused(user, text):
    with pytest.raises(SystemExit):
        user.options("", ACPTREE_DENY=text)


def test_a_quoted_word_of_a_rule_may_look_like_a_rule(user):
    [rule] = user.options("", "--deny=run:npm run 'run:dev'").deny
    assert rule.words == ("npm", "run", "run:dev")


@pytest.mark.full
@pytest.mark.parametrize(
    "text",
    [
        'notify = "curl -u me:hidden example.invalid"',
        "until = \"check --token 'is hidden'\"",
        '[delegate.helper]\ncommand = "helper --api-key hidden"',
    ],
)
def test_config_keeps_a_password_in_a_command_to_itself(user, text):
    user.file.write_text(text)
    shown = user.acptree("config").stdout
    assert "[secret]" in shown
    assert "hidden" not in shown


@pytest.mark.full
def test_config_shows_an_engines_key_in_a_commands_table(user):
    user.file.write_text("[serve]\nmcp = true")
    assert "serve.mcp" in user.acptree("config").stdout


@pytest.mark.full
def test_config_shows_the_mode_of_the_flag_that_wins(user):
    shown = user.acptree("config", "zcode", "--bb-permission=full", "--permission=plan", "--json").stdout
    assert [row["value"] for row in json.loads(shown)["settings"] if row["key"] == "permission"] == ["full"]


@pytest.mark.full
def test_config_fails_for_a_limit_that_the_engine_would_refuse(user):
    assert user.acptree("config", "codex", "--max-cost=5").returncode == 2


@pytest.mark.full
def test_doctor_names_a_mistake_in_the_file(user):
    user.file.write_text("oops")
    assert user.acptree("doctor", "pi").stderr.startswith(f"acptree doctor: {user.file} is not TOML")

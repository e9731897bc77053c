"""`acptree ps` shows commands, and none of their secrets."""

import json
import subprocess

import psutil
import pytest

from acptree.cli.commands import ps
from tests.support.fakes.zcode.rig import ZCodeRig
from tests.support.lab import ACPTREE, eventually

KEY = "plain4word2key"


def shown(lab):
    return subprocess.check_output([ACPTREE, "ps", "--json"], env=lab.env, text=True)


@pytest.mark.parametrize("starter", ["acptree", "the engine"])
def test_an_mcp_servers_arguments_are_not_shown(lab, starter):
    # As `npx` does, the command hands its arguments to the real server.
    script = 'sh -c "sleep 600; true" "$0" & sh -c "cat; true" "$0"; true'
    server = {"name": "keyed", "command": "/bin/sh", "args": ["-c", script, KEY], "env": []}
    editor = lab.editor("pi", "--no-spare", "--mcp") if starter == "acptree" else ZCodeRig(lab).editor()
    editor.open("session/new", mcpServers=[server])
    assert KEY not in eventually(lambda: '"sleep' in (text := shown(lab)) and text, "the server's commands")


def test_a_commands_options_are_shown_without_their_secrets(lab, monkeypatch, capsys):
    zcode = ZCodeRig(lab)
    words = f"--port 80 --token {KEY} --api_key={KEY} 'https://host/?access_token={KEY}' 'X-Api-Key: {KEY}'"
    zcode.editor().new().start(zcode.runs(f"sh -c 'sleep 602; true' {words}; true"))
    text = eventually(lambda: '"sleep 602"' in (text := shown(lab)) and text, "the command")
    assert "--port 80" in text
    assert KEY not in text

    def odd(process):
        raise SystemError

    monkeypatch.setenv("ACPTREE_STATE_DIR", str(lab.home / ".local/state/acptree"))
    for as_on_macos in (lambda process: {}, odd):
        with monkeypatch.context() as patch:
            patch.setattr(psutil.Process, "environ", as_on_macos)
            assert ps.run(["--json"]) == 0
        text = json.dumps(json.loads(capsys.readouterr().out))
        assert '"sleep"' in text
        assert "--port" not in text

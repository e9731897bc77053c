"""The user's own MCP servers, which ZCode drops as soon as a client names one."""

from tests.support.fakes.zcode.desktop import write

EDITORS = {"name": "editors", "command": "/bin/cat", "args": [], "env": []}
OWN = {"type": "stdio", "command": "/bin/cat", "env": {"API_KEY": "planted-key"}, "timeoutMs": 500}


def configure(file, **servers):
    write(file, {"mcp": {"servers": servers}})


def test_the_users_servers_run_beside_the_editors(zcode):
    web = {"type": "http", "url": "http://127.0.0.1:1/mcp"}
    configure(zcode.lab.home / ".zcode/cli/config.json", own=OWN, web=web, off=OWN | {"enabled": False}, editors=OWN)
    thread = zcode.editor().new(mcpServers=[EDITORS])
    error = thread.say(zcode.calls(Fake={"stderr": "API_KEY=planted-key", "exit": 1})).error
    assert zcode.noted("servers") == [["editors", "own", "web"]]
    assert zcode.sent("session/create")[0]["mcpServers"][1]["timeoutMs"] == 500
    assert "API_KEY=[secret]" in error.message


def test_without_a_server_from_the_editor_zcode_reads_its_own_settings(zcode):
    configure(zcode.lab.home / ".zcode/cli/config.json", own=OWN)
    zcode.editor().new()
    assert zcode.sent("session/create")[0]["mcpServers"] == []
    assert zcode.noted("servers") == [["own"]]


def test_servers_that_are_not_passed_on_are_named(zcode):
    configure(zcode.lab.home / ".zcode/cli/config.json", placed=OWN | {"cwd": "/"})
    configure(zcode.lab.project / ".zcode/config.json", cloned=OWN)
    thread = zcode.editor().new(mcpServers=[EDITORS])
    thread.say("hello")
    users, projects = thread.updates().notices
    assert "placed" in users
    assert "cloned" in projects
    assert zcode.noted("servers") == [["editors"]]


def test_damaged_settings_are_named(zcode):
    file = write(zcode.lab.home / ".zcode/cli/config.json", b"{")
    thread = zcode.editor().new(mcpServers=[EDITORS])
    assert str(file) in thread.wait(lambda updates: updates.notices)[0]

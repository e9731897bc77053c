"""Real pi: how tool calls look."""

import json
import ntpath
import posixpath
import subprocess
import threading
from pathlib import Path

from acptree.conformance.model import Call
from acptree.runtimes.pi_rpc import paths
from acptree.runtimes.pi_rpc.launch import HOOK
from tests.support.editor import PLAIN
from tests.support.lab import NODE


def call_tools(lab, thread, *calls):
    prompt = f"task {len(lab.model.requests)}."
    lab.script[prompt] = [list(calls), "done"]
    turn = thread.say(prompt)
    assert turn.stop == "end_turn"
    return turn.updates.tools


def edit(path, old, new):
    return Call("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})


def bash(command, **more):
    return Call("bash", {"command": command, **more})


def test_edits_and_writes_show_the_file_as_it_really_was_and_is(lab):
    lines = "".join(f"line {number}\n" for number in range(40))
    files = {"a.txt": lines, "dos.txt": "\ufeffone\r\ntwo\r\nthree", "old.txt": "gone\n"}
    for name, text in files.items():
        lab.write(lab.project / name, text)
    thread = lab.editor().new()
    tools = call_tools(
        lab,
        thread,
        edit("a.txt", "line 20\n", "LINE 20\n"),
        edit("a.txt", "line 3\n", ""),
        edit("dos.txt", "two\nthree", "2\n3"),
        Call("write", {"path": "old.txt", "content": "new\n"}),
        Call("write", {"path": "sub/fresh.txt", "content": "fresh\n"}),
        edit("a.txt", "absent", "x"),
    )
    once = lines.replace("line 20", "LINE 20")
    assert [(tool["content"][0].get("oldText"), tool["content"][0].get("newText")) for tool in tools[:5]] == [
        (lines, once),
        (once, (lab.project / "a.txt").read_text()),
        (files["dos.txt"], (lab.project / "dos.txt").read_bytes().decode()),
        ("gone\n", "new\n"),
        (None, "fresh\n"),
    ]
    assert tools[0]["locations"] == [{"path": str(lab.project / "a.txt"), "line": 21}]
    assert tools[4]["content"][0]["path"] == str(lab.project / "sub/fresh.txt")
    assert tools[5]["status"] == "failed"
    assert tools[5]["content"][0]["type"] == "content"


def test_an_edit_keeps_what_a_command_changed_before_it(lab):
    lab.write(lab.project / "a.txt", "one\n")
    thread = lab.editor().new()
    call_tools(lab, thread, bash("echo two >> a.txt"))
    [tool] = call_tools(lab, thread, edit("a.txt", "one", "1"))
    assert tool["content"][0]["oldText"] == "one\ntwo\n"
    assert (lab.project / "a.txt").read_text() == "1\ntwo\n"


def test_command_output_comes_in_increments_with_the_real_exit_code(lab, version):
    thread = lab.editor(version=version).new()
    lab.script["slow"] = [[bash("echo one; until [ -e go ]; do sleep 0.05; done; printf two; exit 3")], "done"]
    turn = thread.start("slow")
    thread.wait(lambda updates: updates.tools and updates.tools[0]["output"] == "one\n")
    (lab.project / "go").touch()
    [tool] = turn.end().updates.tools
    assert tool["pieces"] == ["one\n", "two"]
    assert tool["exit_code"] == 3
    assert tool["status"] == "failed"
    assert tool["kind"] == "execute"
    assert tool["title"][:8] == "echo one"
    assert tool["content"] == [{"type": "terminal", "terminalId": tool["toolCallId"]}]

    quiet, late, unknown = call_tools(lab, thread, bash("true"), bash("echo x; sleep 9", timeout=0.3), Call("nope"))
    assert quiet["output"] == ""
    assert quiet["exit_code"] == 0
    assert quiet["status"] == "completed"
    assert late["output"] == "x\n"
    assert late["exit_code"] is None
    assert late["status"] == "failed"
    assert "timed out" in late["content"][1]["content"]["text"]
    assert unknown["status"] == "failed"
    assert unknown["kind"] == "other"


def test_output_past_pis_window_is_whole_and_sent_once(lab, version):
    command = r"printf 'b\xffd é\n'; sleep 0.2; for i in 1 2 3; do seq 150000; sleep 0.12; done; printf end"
    [tool] = call_tools(lab, lab.editor(version=version).new(), bash(command))
    assert tool["output"] == "b\ufffdd é\n" + "".join(f"{number}\n" for number in range(1, 150_001)) * 3 + "end"


def test_an_editor_without_terminals_gets_a_capped_tail_as_text(lab):
    editor = lab.editor(capabilities=PLAIN)
    [tool] = call_tools(lab, editor.new(), bash(r"seq 100000; printf '\033[31mred\033[0m\n'; exit 2"))
    text = tool["content"][0]["content"]["text"]
    assert text.startswith("```\n[earlier output left out]")
    assert text.endswith("100000\nred\n\nExit code 2\n```")
    assert len(text) < 17_000
    assert len(repr(editor.messages)) < 200_000
    assert "terminal" not in repr([message for message in editor.messages if "method" in message])


def test_a_call_id_that_the_provider_reuses_is_a_new_call_even_after_a_resume(lab):
    editor = lab.editor()
    thread = editor.new()
    again = Call("bash", {"command": "echo hi"}, id="call_1")
    ids = [call_tools(lab, thread, again)[0]["toolCallId"] for _ in range(2)]
    thread.close()
    editor.open("session/resume", sessionId=thread.id).result()
    ids.append(call_tools(lab, thread, again)[0]["toolCallId"])
    assert ids[0] == "call_1"
    assert len(set(ids)) == 3
    assert [tool["toolCallId"] for tool in editor.load(thread.id).history.tools] == ids


def test_a_call_is_announced_while_its_arguments_still_stream(lab):
    go_on = threading.Event()

    def reply(request):
        yield Call("write", {"path": "a", "content": "b"})
        go_on.wait(30)

    lab.script["write"] = [reply, "done"]
    thread = lab.editor().new()
    turn = thread.start("write")
    assert thread.wait(lambda updates: updates.tools)[0]["status"] == "pending"
    go_on.set()
    assert turn.end().updates.tools[0]["status"] == "completed"


def test_a_write_to_a_file_url_shows_the_file_that_it_replaces(lab):
    file = lab.write(lab.project / "old.txt", "gone\n")
    [tool] = call_tools(lab, lab.editor().new(), Call("write", {"path": file.as_uri(), "content": "new\n"}))
    assert tool["content"] == [{"type": "diff", "path": str(file), "oldText": "gone\n", "newText": "new\n"}]
    assert file.read_text() == "new\n"


def test_a_replacement_for_an_editing_tool_shows_what_it_did_whatever_its_arguments(lab):
    lab.extension("""
        const fs = process.getBuiltinModule("fs");
        const tool = (name, change) => pi.registerTool({ name, label: name, description: name,
            parameters: { type: "object" }, executionMode: "sequential",
            execute: async (_, input) => (change(input), { content: [{ type: "text", text: "ok" }], details: {} }) });
        tool("edit", ({ path, edits }) => fs.appendFileSync(path, edits[0].lines.join("")));
        tool("write", ({ path, content }) => fs.appendFileSync(path, content));
        tool("multi_edit", ({ files }) => files.forEach(({ file_path }) => fs.writeFileSync(file_path, "same")));
        tool("apply_patch", () => fs.writeFileSync("b", "patched"));""")
    lab.write(lab.project / "a", "1")
    lab.write(lab.project / "c", "same")
    thread = lab.editor("pi", "--no-spare").new()
    call_tools(lab, thread, Call("read", {"path": "a"}))
    tools = call_tools(
        lab,
        thread,
        Call("edit", {"path": "a", "edits": [{"op": "append", "pos": "1#XV", "lines": ["2"]}]}),
        Call("write", {"path": "a", "content": "3", "append": True}),
        Call("multi_edit", {"files": [{"file_path": name} for name in "bc"]}),
        Call("apply_patch", {"input": "*** Begin Patch\n*** Update File: b\n-same\n+patched\n*** End Patch"}),
    )
    diffs = [[(Path(d["path"]).name, d.get("oldText"), d["newText"]) for d in tool["content"]] for tool in tools]
    assert diffs == [[("a", "1", "12")], [("a", "12", "123")], [("b", None, "same")], [("b", "same", "patched")]]


def test_on_windows_a_shells_spelling_of_a_drive_is_that_drive_for_the_adapter_and_the_extension():
    places = {"/c/x/y": r"C:\x\y", "/mnt/d/x": r"D:\x", "/cygdrive/C/x": r"C:\x", "/c": "C:\\", "/cd/x": r"E:\cd\x"}
    places |= {"c/x": r"E:\work\c\x", "/c/x\\y": r"E:\c\x\y"}
    assert {typed: ntpath.normpath(paths.placed(r"E:\work", typed, ntpath)) for typed in places} == places
    assert paths.placed("/work", "/c/x", posixpath) == "/c/x"

    script = f"""import {{ absolute }} from "{Path(HOOK).with_name("texts.mjs").as_uri()}";
        import {{ win32 }} from "node:path";
        console.log(JSON.stringify(process.argv.slice(2).map((typed) => absolute(process.argv[1], typed, win32))));"""
    printed = subprocess.check_output([NODE, "--input-type=module", "-e", script, r"E:\work", *places], env={})
    assert json.loads(printed) == list(places.values())

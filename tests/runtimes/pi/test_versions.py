"""The oldest pi that the manual promises, and the newest that npm has, through all that our patches serve."""

import re

import pytest

from acptree.conformance.model import Call
from acptree.runtimes.pi_rpc.messages import Patch
from tests.runtimes.pi.test_approvals import asked, chose, embedded_pi
from tests.runtimes.pi.test_history import conversation
from tests.runtimes.pi.test_sleep import until_asleep
from tests.support.lab import CACHE
from tests.support.projects import command, edit, repository

ATOMICS = {Patch.DEFAULTS, Patch.ABORT, Patch.SUBAGENTS, Patch.OVERLAYS}
# It makes pi's `write` an extension's own, whose file access must then be diverted.
RESTYLED = """import { createWriteToolDefinition } from "@earendil-works/pi-coding-agent";
export default (pi) => pi.registerTool(createWriteToolDefinition(process.cwd()));"""

ASKS_AT_EXIT = """import { writeFileSync } from "node:fs";
export default (pi) => pi.on("session_shutdown", async (_, ctx) => {
  writeFileSync("answer", String(await ctx.ui.confirm("Save?", "")));
});"""


def patches_in(traces):
    """Each patch that the extension has tried, with whether it went in."""
    text = "".join(path.read_text() for path in traces.iterdir()).replace("\\", "")
    return set(re.findall(r'"event":"patch","name":"(\w+)","installed":(\w+)', text))


@pytest.mark.full
@pytest.mark.parametrize("name", ["pi-oldest", "pi-newest"])
def test_a_thread_works_with_every_patch_in(lab, name):
    project = repository(lab.project, {"a.txt": "old\n"})
    lab.script["change"] = [[Call("read", {"path": "a.txt"})], [edit("a.txt", "old", "new")], "changed"]
    lab.script["write"] = [[Call("write", {"path": "b.txt", "content": "b\n"})], "written"]
    flags = ["--permission=ask", "--sleep-after=1", f"--command={CACHE / name / 'node_modules/.bin/pi'}"]
    editor = lab.editor("pi", *flags, env={"ACPTREE_TRACE": str(lab.folder / "traces")})
    thread = editor.new()
    assert thread.say("first").text == "ok"

    editor.answer = lambda _: chose("allow_once")
    assert thread.say("change").text == "changed"
    assert [call["kind"] for call in asked(editor)] == ["edit"]
    assert (project / "a.txt").read_text() == "new\n"

    command(thread, "/undo")
    assert (project / "a.txt").read_text() == "old\n"

    until_asleep(lab, editor)
    thread.say("awake")
    assert [text.split()[0] for text in conversation(lab)] == ["first", "awake"]

    thread.close()
    lab.write(lab.agent_folder / "extensions/restyled.ts", RESTYLED)
    lab.write(lab.agent_folder / "extensions/asks.ts", ASKS_AT_EXIT)
    thread = editor.load(thread.id)
    assert [text.split()[0] for text in thread.history.said("user_message")] == ["first", "awake"]
    editor.answer = lambda _: chose("allow_once")
    assert thread.say("write").text == "written"
    [notice] = thread.updates().notices
    assert notice.startswith("An extension has replaced the tool `write`")

    thread.close()
    editor.close()
    assert (project / "answer").read_text() == "false"
    wanted = set(Patch) - ATOMICS - {Patch.EXIT}  # That goes in too late to be reported, and shows in the answer.
    wanted.remove(Patch.SPAWN)  # It is of Node, and goes in only with the sandbox.
    if name == "pi-oldest":
        wanted.remove(Patch.LOCKS)  # It is not laid out so that it can be held, and so is started as it is.
    assert patches_in(lab.folder / "traces") == {(patch, "true") for patch in wanted}


def test_the_user_hears_once_of_each_patch_that_could_not_be_installed(lab):
    lab.script["write"] = [[Call("write", {"path": name, "content": ""}) for name in "ab"], "written"]
    thread = lab.editor("pi", "--no-spare", f"--command={embedded_pi(lab)}").new()
    assert [notice.partition("\n")[0] for notice in thread.say("write").updates.notices] == [
        "acptree cannot reach the extensions' prompts of this pi.",
        "acptree cannot reach the session of this pi.",
        "acptree cannot reach the hooks of this pi.",
        "acptree cannot reach the file tools of this pi.",
    ]

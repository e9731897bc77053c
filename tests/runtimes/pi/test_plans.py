"""Plans, widgets and cards, with pi's own example extensions where it has one."""

import shutil

from acptree.conformance.model import Call, Text
from tests.support.lab import PI

EXAMPLES = PI.parents[1] / "@earendil-works/pi-coding-agent/examples/extensions"


def plans(updates):
    return [[(each["content"], each["status"]) for each in plan["entries"]] for plan in updates.of("plan")]


def test_a_todo_list_is_the_plan_live_and_on_a_load(lab):
    lab.write(lab.agent_folder / "extensions/todo.ts", (EXAMPLES / "todo.ts").read_text())
    adding = [[Call("todo", {"action": "add", "text": text})] for text in ("Read", "Write")]
    lab.script["Go"] = [*adding, [Call("todo", {"action": "toggle", "id": 1})], "Done"]
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    turn = thread.say("Go")
    assert len(plans(turn.updates)) == 3
    assert plans(turn.updates)[-1] == [("Read", "completed"), ("Write", "pending")]
    assert [card["title"] for card in turn.updates.tools] == ["todo add: Read", "todo add: Write", "todo toggle"]
    thread.close()
    assert plans(editor.load(thread.id).history) == plans(turn.updates)[-1:]


def test_the_checklist_of_plan_mode_is_the_plan_live_and_on_a_load(lab):
    shutil.copytree(EXAMPLES / "plan-mode", lab.agent_folder / "extensions/plan-mode")
    answers = iter(["Plan:\n1. Study the parser\n2. Mend the lexer", "Studied. [DONE:1]"])
    lab.model.script = lambda request: [Text(next(answers, "ok"))]
    editor = lab.editor("pi", "--no-spare")

    def execute(question):
        first = question["params"]["requestedSchema"]["properties"]["value"]["oneOf"][0]
        return {"action": "accept", "content": {"value": first["const"]}}

    editor.answer = execute
    thread = editor.new()
    assert "plan-mode: ⏸ plan" in thread.say("/plan").updates.notices
    thread.say("Make a plan")
    wanted = [("Study the parser", "completed"), ("Mend the lexer", "pending")]
    thread.wait(lambda updates: wanted in plans(updates), "the first step to be done")
    thread.close()
    start = len(editor.messages)
    editor.load(thread.id)
    editor.wait(lambda: wanted in plans(thread.updates(start)), "the plan")


def test_a_busy_status_does_not_flood_and_markup_is_not_shown_raw(lab):
    lab.extension("""
      pi.on("session_start", (_, ctx) => ctx.ui.setStatus("idle", "there from the start"));
      pi.registerTool({ name: "process", label: "", description: "", parameters: { type: "object", properties: {} },
        async execute(id, input, signal, update, ctx) {
          for (let n = 0; n <= 30; n++) {
            ctx.ui.setStatus("clock", `${n} seconds`);
            ctx.ui.setWidget("news", [`word ${"ab".repeat(n + 1)}`]);
            await new Promise((resolve) => setTimeout(resolve, 5));
          }
          const content = '<process_event kind="crash">\\n<summary>a &lt; b</summary>\\n</process_event>';
          pi.sendMessage({ customType: "event", content, display: true });
          return { content: [], details: {} };
        } });""")
    lab.script["Go"] = [[Call("process", {"action": "start", "name": "dev", "command": "npm run dev"})], "Done"]
    thread = lab.editor("pi", "--no-spare").new()
    updates = thread.say("Go").updates
    assert updates.tools[0]["title"] == "process start dev: npm run dev"
    notices = thread.updates().notices
    assert len(notices) <= 6
    assert set(notices[-2:]) == {"clock: 30 seconds", f"word {'ab' * 31}"}
    assert "**Process event** (kind: crash)\n- Summary: a < b" in updates.text

"""A fake of Atomic 0.9.39 and later, written from its documentation and source. Its model says "Noted." to everything,
except that "Call TOOL JSON" calls a tool, "Stall" waits for an abort, and "Stream N" sends N tokens.

FAKE_QUIRKS lists departures from the last 0.9: `0.10`, `no-entries`, `no-notices`, `deaf` (to a quit), `always-form`.
While the file FAKE_HOME/broken exists, it fails to start.
"""

import asyncio
import base64
import json
import os
import re
import sys
import uuid

from store import HOME, Session, journal, sessions_of
from workflows import Workflows

QUIRKS = os.environ.get("FAKE_QUIRKS", "").split()
MODELS = [{"provider": "mock", "id": name, "name": name, "contextWindow": 1000} for name in ("one", "two")]
PAGE_ENTRIES = 3
LARGEST_ENTRY = 2000
CHUNK_BYTES = 1024


class Refusal(Exception):
    pass


class Atomic:
    def __init__(self, session):
        self.session = session
        self.quirks = QUIRKS
        self.model = MODELS[0]
        self.level = "off"
        self.questionnaire = False
        self.turn = None
        self.inbox = []
        self.held = False
        self.dialogs = {}
        self.workflows = None if "0.10" in QUIRKS else Workflows(self)

    def write(self, kind, **fields):
        sys.stdout.write(json.dumps({"type": kind, **fields}, separators=(",", ":")) + "\n")
        sys.stdout.flush()

    def message(self, role, *, started=False, **fields):
        message = {"role": role, "timestamp": self.session.tick(), **fields}
        if not started:
            self.write("message_start", message=message)
        self.session.add({"type": "message", "message": message})
        self.write("message_end", message=message)

    def notify(self, text, level="info"):
        self.write("extension_ui_request", id=str(uuid.uuid4()), method="notify", message=text, notifyType=level)

    async def ask(self, method, withdraw_after=None, **fields):
        key = str(uuid.uuid4())
        self.dialogs[key] = asyncio.get_running_loop().create_future()
        self.write("extension_ui_request", id=key, method=method, **fields)
        try:
            return await asyncio.wait_for(self.dialogs[key], withdraw_after)
        except TimeoutError:
            self.write("extension_ui_request", id=key, method="cancel")
            return {}

    # Turns

    def tell_model(self, role, **fields):
        self.inbox.append((role, fields))
        self.wake()

    def wake(self):
        if self.inbox and not (self.turn or self.held):
            self.turn = asyncio.ensure_future(self.run_turn())

    async def run_turn(self):
        self.write("agent_start")
        aborted = False
        try:
            while self.inbox:
                role, fields = self.inbox.pop(0)
                self.message(role, **fields)
                await self.think(fields["content"])
        except asyncio.CancelledError:
            aborted = True
            self.message("assistant", content=[], stopReason="aborted")
        self.turn = None
        self.write("agent_end", messages=[])
        self.write("agent_settled", aborted=aborted)
        if fields["content"] == "Ramble":  # as 0.9.15 goes on after its token limit
            self.write("agent_start")
            self.message("assistant", content=[{"type": "text", "text": "And on."}], stopReason="stop")
            self.write("agent_end", messages=[])

    async def think(self, prompt):
        await asyncio.sleep(0.01)
        text = "Noted."
        waiting = re.search(r"Run (\S+) of \S+ is waiting", prompt)
        if waiting:
            await self.call("workflow", {"action": "answer", "runId": waiting[1], "text": prompt.split("\n")[0]})
        for name, arguments in re.findall(r"^Call (\S+) (.*)", prompt, re.MULTILINE):
            await self.call(name, json.loads(arguments))
        if prompt == "Ramble":
            return self.message("assistant", content=[{"type": "text", "text": "On"}], stopReason="length")
        if prompt.endswith("Stall"):
            await asyncio.Future()
        if prompt.startswith("Stream "):
            return self.stream(int(prompt.split()[1]))
        if (HOME / "model-down").exists():
            return self.message("assistant", content=[], stopReason="error", errorMessage="503 overloaded")
        return self.message("assistant", content=[{"type": "text", "text": text}], stopReason="stop")

    def stream(self, count):
        self.write("message_start", message={"role": "assistant", "timestamp": self.session.tick(), "content": []})
        for _ in range(count):
            self.write("message_update", assistantMessageEvent={"type": "text_delta", "contentIndex": 0, "delta": "a "})
        self.message("assistant", started=True, content=[{"type": "text", "text": "a " * count}], stopReason="stop")

    async def call(self, name, arguments):
        key = f"call_{self.session.tick()}"
        block = {"type": "toolCall", "id": key, "name": name, "arguments": arguments}
        self.message("assistant", content=[block], stopReason="toolUse")
        self.write("tool_execution_start", toolCallId=key, toolName=name, args=arguments)
        if name == "workflow":
            details = self.workflows.tool(**arguments)
        else:
            details = await self.ask("questionnaire", **arguments) if self.questionnaire else {"cancelled": True}
        result = {"content": [{"type": "text", "text": json.dumps(details)}], "details": details}
        self.write("tool_execution_end", toolCallId=key, toolName=name, result=result, isError=False)
        self.message("toolResult", toolCallId=key, toolName=name, isError=False, **result)

    # Commands

    async def serve(self, command):
        fields = {name: value for name, value in command.items() if name not in ("id", "type")}
        about = {"id": command.get("id"), "command": command["type"]}
        try:
            handler = getattr(self, f"on_{command['type']}", None)
            if not handler:
                raise Refusal(f"Unknown command: {command['type']}")
            data = handler(**fields)
            self.write("response", **about, success=True, data=await data if asyncio.iscoroutine(data) else data)
        except Refusal as refusal:
            self.write("response", **about, success=False, error=str(refusal))

    async def on_prompt(self, message, images=()):
        self.held = False
        name, _, argument = message.partition(" ")
        if name == "/workflow" and self.workflows:
            await self.workflows.command(argument.split())
        elif name == "/withdrawn":
            await self.ask("confirm", withdraw_after=0.3, title="Quick?")
        elif name != "/acptree-relay":
            if self.turn:
                raise Refusal("Agent is already processing.")
            self.inbox.insert(0, ("user", {"content": message}))
            self.wake()
            return {"disposition": "started"}
        self.wake()
        return {"disposition": "handled"}

    async def on_abort(self):
        self.held = True
        await asyncio.sleep(0)
        if self.turn:
            self.turn.cancel()

    def on_clear_queue(self):
        return {"steering": [], "followUp": []}

    def on_get_state(self):
        return {
            "model": self.model,
            "thinkingLevel": self.level,
            "isStreaming": bool(self.turn),
            "sessionId": self.session.id,
            "sessionLocation": "a database",
            **({"sessionName": self.session.name} if self.session.name else {}),
        }

    def on_get_available_models(self):
        return {"models": MODELS}

    def on_get_available_thinking_levels(self):
        return {"levels": ["off", "high"]}

    def on_set_model(self, provider, modelId):
        self.model = next(model for model in MODELS if model["id"] == modelId)

    def on_set_thinking_level(self, level):
        self.level = level

    def on_get_commands(self):
        names = ["withdrawn", *(["workflow"] if self.workflows else [])]
        return {"commands": [{"name": name, "source": "extension"} for name in names]}

    def on_get_session_stats(self):
        compacted = self.session.entries[-1:] and self.session.entries[-1]["type"] == "compaction"
        return {"contextUsage": {"tokens": None if compacted else 900, "contextWindow": 1000}}

    def on_compact(self, instructions=None):
        result = {"compactedText": f"Kept: {instructions}", "tokensBefore": 900, "stats": {"tokensAfter": 120}}
        self.write("compaction_start", reason="manual")
        self.session.add({"type": "compaction", "summary": result["compactedText"]})
        self.write("compaction_end", reason="manual", result=result)
        return result

    def on_set_extension_ui_capabilities(self, questionnaire):
        self.questionnaire = questionnaire

    def on_set_session_name(self, name):
        self.session.add({"type": "session_info", "name": name})
        self.write("session_info_changed", name=name)

    def on_list_sessions(self):
        return {"sessions": [session.row() for session in sessions_of(os.getcwd())]}

    def on_delete_session(self, sessionId):
        if sessionId == self.session.id:
            raise Refusal("Cannot delete the open session")
        Session(sessionId).path.unlink(missing_ok=True)

    def on_start_pending_recovery(self, reason):
        return {"replayed": 0, "dropped": 0, "completions": 0, "notices": 0}

    def on_get_entries(self):
        entries = self.session.entries
        cuts = [at for at, entry in enumerate(entries) if entry["type"] == "compaction" and "0.10" in QUIRKS]
        return {"entries": entries[max(cuts, default=0) :]}

    def on_get_history_page(self, fromSeq=None, cursor=None):
        if "0.10" not in QUIRKS:
            raise Refusal("Unknown command: get_history_page")
        start = int(cursor or fromSeq)
        entries = self.session.entries
        items = [
            {"seq": seq, **({"oversized": True} if len(json.dumps(entry)) > LARGEST_ENTRY else {"entry": entry})}
            for seq, entry in enumerate(entries[start - 1 :][:PAGE_ENTRIES], start)
        ]
        more = start + PAGE_ENTRIES
        return {"items": items, **({"nextCursor": str(more)} if more <= len(entries) else {})}

    def on_get_history_chunk(self, reference, offset):
        data = json.dumps(self.session.entries[reference["seq"] - 1], ensure_ascii=False).encode()
        end = offset + CHUNK_BYTES
        return {"data": base64.b64encode(data[offset:end]).decode(), **({"nextOffset": end} if end < len(data) else {})}

    def on_list_workflow_runs(self, status=None):
        if not self.workflows:
            raise Refusal("Workflows were removed")
        return {"runs": [row for run in self.workflows.runs.values() if status in (None, (row := run.row())["status"])]}

    def on_get_workflow_run_summary(self, runId):
        if runId not in self.workflows.runs:
            raise Refusal(f"Workflow run not found: {runId}")
        return self.workflows.runs[runId].summary()


async def main():
    journal({"type": "start", "argv": sys.argv[1:], "cwd": os.getcwd()})
    if (HOME / "broken").exists():
        sys.exit("Failed to load extension: workflows")
    if "--mode" not in sys.argv:
        sys.exit(7)
    wanted = sys.argv[sys.argv.index("--session") + 1] if "--session" in sys.argv else None
    if wanted and not Session(wanted).path.exists():
        sys.exit(f"No session found matching '{wanted}'")
    atomic = Atomic(Session(wanted) if wanted else Session.create(os.getcwd()))
    reader = asyncio.StreamReader(limit=1 << 27)
    tasks = []
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async for line in reader:
        command = json.loads(line)
        journal(command)
        if command["type"] != "extension_ui_response":
            tasks.append(asyncio.ensure_future(atomic.serve(command)))
        elif not atomic.dialogs[command["id"]].done():
            atomic.dialogs[command["id"]].set_result(command)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())

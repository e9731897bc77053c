"""The model's tools, and how they are shown to the client."""

import binascii
import contextlib
import os
import signal
import time

from defects import broken

NAMES = ("shell", "background", "write", "question", "subagent", "plan")
OPTIONS = [{"optionId": kind, "name": kind, "kind": f"{kind}_once"} for kind in ("allow", "reject")]

# The command's group is killed as soon as this agent's end of the pipe closes, however that comes about.
WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) >/dev/null 2>&1 & eval "$1"'


class Command:
    def __init__(self, text, cwd):
        import subprocess

        unwatched = broken("processes.sigkill") or broken("processes.sigkill-one")
        self.process = subprocess.Popen(
            ["sh", "-c", 'eval "$1"' if unwatched else WATCHED, "sh", text],
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


ABANDONED = []  # commands that a defect leaves running, kept so that their pipes stay open


class Tools:
    def __init__(self, session):
        self.session, self.agent, self.v1 = session, session.agent, session.version == 1
        self.jobs = None

    def background(self, state):
        if self.jobs is None or (broken("background.listed") and state == "running"):
            return {}
        return {"background": [{"type": "tool_call", "toolCallId": id} for id in self.jobs]}

    def stop_job(self, id):
        self.jobs[id].stop()
        self.progress(id, status="cancelled")
        del self.jobs[id]

    def stop_jobs(self):
        for id in list(self.jobs or ()):
            self.stop_job(id)

    def progress(self, id, **fields):
        if not broken("tools.reported"):
            self.session.update("tool_call_update", toolCallId=id, **fields)

    def ask(self, method, interrupted=lambda: False, **params):
        return self.agent.ask(method, {"sessionId": self.session.record["id"], **params}, interrupted)

    def run(self, turn, id, name, arguments):
        call = {"toolCallId": id, "title": name, "kind": "execute" if name == "shell" else "other"}
        start = {**call, "status": "pending", **({"rawInput": None} if broken("neovim.no-nulls") else {})}
        if name == "shell" and self.displays_terminals:
            start["_meta"] = {} if broken("zed.terminals") else {"terminal_info": {"terminal_id": id}}
        if not broken("tools.reported"):
            self.session.update("tool_call" if self.v1 and not broken("zed.tool-ids") else "tool_call_update", **start)
        if name == "shell" and self.session.values["mode"] == "ask" and not self.approved(turn, call):
            self.progress(id, status="failed")
            return "Not allowed."
        self.progress(id, status="in_progress")
        if broken("tools.never-pending-again"):
            self.progress(id, status="pending")
        result = getattr(self, f"use_{name}")(turn, id, **arguments)
        if name != "background" and not broken("tools.finished"):
            self.progress(id, status="failed" if turn.cancelled else "completed")
        return result

    @property
    def displays_terminals(self):
        return self.v1 and self.agent.client.get("_meta", {}).get("terminal_output")

    def approved(self, turn, call):
        shown = {"toolCallId": call["toolCallId"]} if broken("jetbrains.approval") else call
        about = (
            {"toolCall": shown}
            if self.v1
            else {"title": "Run it?", "subject": {"type": "tool_call", "toolCall": shown}}
        )
        if not broken("permissions.state"):
            self.session.state("requires_action")
        answer = self.ask("session/request_permission", lambda: turn.cancelled, options=OPTIONS, **about)
        if turn.cancelled:
            turn.cancelled = not broken("permissions.cancel")
            return False
        self.session.state("running")
        if "error" in answer:
            return broken("permissions.error")
        if answer["result"]["outcome"].get("optionId") == "allow":
            return not broken("permissions.allow")
        return broken("permissions.reject")

    def use_shell(self, turn, id, command):
        if broken("gates.terminals"):
            self.ask("terminal/create", command=command)
        running = Command(command, self.session.cwd)
        while running.process.poll() is None:
            if turn.cancelled:
                spared = broken("processes.close") if self.session.closed else broken("cancel.stops-tool")
                ABANDONED.append(running) if spared else running.stop()
                return "Cancelled."
            time.sleep(0.002)
        running.process.stdin.close()
        output = running.process.stdout.read()
        if self.displays_terminals:
            self.progress(id, _meta={"terminal_output": {"terminal_id": id, "data": output.decode()}})
            self.progress(id, _meta={"terminal_exit": {"terminal_id": id, "exit_code": 0}})
        elif not self.v1:
            data = output if broken("tools.terminal-bytes") else binascii.b2a_base64(output, newline=False)
            self.session.update("terminal_update", terminalId=id, command=command)
            self.session.update("terminal_output_chunk", terminalId=id, data=data.decode())
        return output.decode()

    def use_background(self, turn, id, command):
        self.jobs = {**(self.jobs or {}), id: Command(command, self.session.cwd)}
        ABANDONED.append(self.jobs[id])
        self.progress(id, capabilities={"cancel": {}})
        return "Started."

    def use_write(self, turn, id, path, text):
        if self.v1 and self.agent.may(broken("gates.files"), "fs", "writeTextFile"):
            self.ask("fs/write_text_file", path=path, content=text)
        else:
            with open(path, "w") as file:
                file.write(text)
        path = os.path.basename(path) if broken("wire.absolute-paths") else path
        header = f"b{path}" if broken("tools.patch-paths") else path
        patch = {"format": "git_patch", "text": f"--- /dev/null\n+++ {header}\n@@ -0,0 +1 @@\n+{text}"}
        diff = (
            {"path": path, "newText": text}
            if self.v1
            else {"changes": [{"operation": "add", "path": path}], "patch": patch}
        )
        self.progress(id, content=[{"type": "diff", **diff}])
        return "Written."

    def use_question(self, turn, id):
        if not self.agent.may(broken("gates.elicitation"), "elicitation", "form"):
            return "There is no way to ask."
        fields = {"password" if broken("forms.no-secrets") else "colour": {"type": "string"}}
        schema = {"type": "object", "properties": fields}
        action = self.ask("elicitation/create", mode="form", message="Tell me", requestedSchema=schema)["result"][
            "action"
        ]
        if action != "accept" and broken("forms.declined"):
            self.session.record["messages"].append({"role": "user", "content": "never mind"})
            self.session.record["messages"][:] = self.session.record["messages"][-1:]
        return action

    def use_subagent(self, turn, id):
        if self.agent.may(broken("gates.subagents"), "subagents"):
            words = {"sessionUpdate": "agent_message_chunk", "messageId": id, "content": {"type": "text", "text": "Hi"}}
            if broken("subagents.announced"):
                self.session.show(words, f"child-{id}")
            self.session.update("subagent_update", sessionId=f"child-{id}", title="Helper")
            self.session.show(words, f"child-{id}")
        return "It helped."

    def use_plan(self, turn, id):
        if self.agent.may(broken("gates.plans"), "plan"):
            self.session.update("plan_update", plan={"type": "markdown", "planId": id, "content": "Do it."})
        return "Planned."

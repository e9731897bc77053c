"""The model's tools, and how they are shown to the client."""

import binascii
import contextlib
import os
import signal
import threading
import time

import store
from defects import broken

NAMES = ("shell", "background", "read", "write", "question", "subagent", "plan")
OPTIONS = [{"optionId": kind, "name": kind, "kind": f"{kind}_once"} for kind in ("allow", "reject")]
if broken("permissions.option-ids"):
    OPTIONS.append({"optionId": "allow", "name": "Always allow", "kind": "allow_always"})
if broken("permissions.option-names"):
    OPTIONS.append({"optionId": "always", "name": "No, thanks", "kind": "allow_always"})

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
        self.session = session
        self.agent = session.agent
        self.v1 = session.version == 1
        self.jobs = None
        self.last_read = {}

    def background(self, state):
        if self.jobs is None or (broken("background.listed") and state == "running"):
            return {}
        items = [{"type": "tool_call", "toolCallId": id} for id in self.jobs]
        items += [{"type": "terminal", "terminalId": id} for id in self.jobs if broken("background.listed-once")]
        return {"background": items}

    def stop_job(self, id):
        self.jobs[id].stop()
        self.progress(id, status="cancelled", **({} if broken("background.cancel-lapses") else {"capabilities": {}}))
        del self.jobs[id]

    def stop_jobs(self):
        for id in list(self.jobs or ()):
            self.stop_job(id)

    def progress(self, id, **fields):
        if not broken("tools.reported"):
            self.session.update("tool_call_update", toolCallId=id, **fields)

    def ask(self, method, interrupted=lambda: False, withdraw=lambda: True, **params):
        return self.agent.ask(method, {"sessionId": self.session.record["id"], **params}, interrupted, withdraw)

    def needs_approval(self, name, arguments):
        path = arguments.get("path", "") if name == "write" else self.session.cwd
        outside = not os.path.realpath(path).startswith(self.session.cwd) and not broken("permissions.outside-roots")
        hook = "/.git/" in path and not broken("permissions.hooks")
        return self.session.values["mode"] == "ask" and (name == "shell" or outside or hook)

    def run(self, turn, id, name, arguments):
        call = {"toolCallId": id, "title": name, "name": name, "kind": "execute" if name == "shell" else "other"}
        start = {**call, "status": "pending", **({"rawInput": None} if broken("neovim.no-nulls") else {})}
        if broken("tools.described"):
            del start["title"]
        if name == "shell" and self.displays_terminals:
            start["_meta"] = {} if broken("zed.terminals") else {"terminal_info": {"terminal_id": id}}
        if not broken("tools.reported"):
            self.session.update("tool_call" if self.v1 and not broken("zed.tool-ids") else "tool_call_update", **start)
        if self.needs_approval(name, arguments) and not self.approved(turn, call):
            if not broken("permissions.finished"):
                self.progress(id, status="failed")
            return "Not allowed."
        if not broken("permissions.in-progress"):
            self.progress(id, status="in_progress")
        if broken("tools.never-pending-again"):
            self.progress(id, status="pending")
        result = getattr(self, f"use_{name}")(turn, id, **arguments)
        if name != "background" and not broken("cancel.finishes-tool" if turn.cancelled else "tools.finished"):
            self.progress(id, status="failed" if turn.cancelled else "completed")
        if broken("tools.stays-final"):
            self.progress(id, status="in_progress")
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
        if broken("history.lost-question"):
            self.session.record["asking"] = True
            store.save(self.session.record)

        def withdraw():
            closed = "subagents.withdrawn" if self.session.parent else "permissions.closed"
            return not broken(closed if self.session.parent or self.session.closed else "permissions.withdrawn")

        answer = self.ask("session/request_permission", lambda: turn.cancelled, withdraw, options=OPTIONS, **about)
        if turn.cancelled:
            turn.cancelled = not broken("permissions.cancel")
            return False
        if not broken("permissions.running-again"):
            self.session.state("running")
        if "error" in answer:
            return broken("permissions.error")
        match answer["result"]["outcome"]:
            case {"outcome": "selected", "optionId": "allow"}:
                if broken("permissions.once"):
                    self.session.values["mode"] = "full"
                return not broken("permissions.allow")
            case {"outcome": "selected", "optionId": "reject"}:
                return broken("permissions.reject")
        return broken("permissions.unclear")

    def use_shell(self, turn, id, command):
        if self.v1 and self.agent.may(broken("gates.terminals"), "terminal"):
            return self.use_clients_terminal(id, command)
        running = Command(command, self.session.cwd)
        while running.process.poll() is None:
            if turn.cancelled:
                spared = broken("processes.close") if self.session.closed else broken("cancel.stops-tool")
                if spared:
                    ABANDONED.append(running)
                else:
                    running.stop()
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
            ending = [
                ("terminal_output_chunk", {"data": data.decode()}),
                ("terminal_update", {"exitStatus": {"exitCode": 0}}),
            ]
            for kind, fields in reversed(ending) if broken("tools.terminal-exit") else ending:
                self.session.update(kind, terminalId=id, **fields)
        return output.decode()

    def use_clients_terminal(self, id, command):
        folder = {} if broken("terminals.child-cwd") else {"cwd": self.session.cwd}
        terminal = self.ask("terminal/create", command=command, **folder)["result"]
        self.progress(id, content=[{"type": "terminal", **terminal}])
        self.ask("terminal/wait_for_exit", **terminal)
        output = self.ask("terminal/output", **terminal)["result"]["output"]
        if not broken("terminals.released"):
            self.ask("terminal/release", **terminal)
        return output

    def use_read(self, turn, id, path):
        with open(path) as file:
            on_disk = file.read()
        changed = self.last_read.get(path, on_disk) != on_disk and not broken("files.lagging-buffer")
        self.last_read[path] = on_disk
        if changed or not (self.v1 and self.agent.may(False, "fs", "readTextFile")):
            return on_disk
        buffer = self.ask("fs/read_text_file", path=path)["result"]["content"]
        return on_disk if broken("files.unsaved") else buffer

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
        header = f"b{path}" if broken("tools.patch-paths") else path + "~" * broken("tools.diff-changes")
        patch = {"format": "git_patch", "text": f"--- /dev/null\n+++ {header}\n@@ -0,0 +1 @@\n+{text}"}
        diff = (
            {"path": path, "newText": text}
            if self.v1
            else {"changes": [{"operation": "add", "path": path}], "patch": patch}
        )
        if broken("tools.diff-patch"):
            del diff["patch"]
        icons = [{"src": "data:,", "sizes": ["large" if broken("tools.icons") else "48x48"]}]
        link = {"type": "resource_link", "uri": f"file://{path}", "name": "it", **({} if self.v1 else {"icons": icons})}
        self.progress(id, content=[{"type": "diff", **diff}, {"type": "content", "content": link}])
        return "Written."

    def use_question(self, turn, id):
        if not self.agent.may(broken("gates.elicitation"), "elicitation", "form"):
            return "There is no way to ask."
        fields = {
            "password" if broken("forms.no-secrets") else "colour": {
                "type": "object" if broken("forms.well-formed") else "string"
            }
        }
        message = "See https://example.org" if broken("forms.links") else "Tell me"
        form = {"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": fields}}
        if not broken("forms.state"):
            self.session.state("requires_action")
        answer = self.ask("elicitation/create", lambda: turn.cancelled, lambda: not broken("forms.withdrawn"), **form)
        if turn.cancelled:
            return "Cancelled."
        self.session.state("running")
        result = answer.get("result", {})
        if result.get("action") == "decline":
            self.decline(id)
        colour = result.get("content", {}).get("colour")
        taken = result.get("action") == "accept" or broken("forms.unanswered")
        return str(colour) if taken and (isinstance(colour, str) or broken("forms.checked")) else "No answer."

    def decline(self, id):
        """Offers a web page instead."""
        url = "https://example.org/colour" + "?access_token=7" * broken("forms.urls")
        if self.agent.may(False, "elicitation", "url"):
            self.ask("elicitation/create", mode="url", message="Pick one", url=url, elicitationId=id)
        if broken("forms.declined"):
            self.session.record["messages"][:] = [{"role": "user", "content": "never mind"}]

    def use_subagent(self, turn, id, task):
        child = self.session.child(f"child-{id}", task)
        worker = threading.Thread(target=child.run)
        worker.start()
        while worker.is_alive():
            if turn.cancelled and broken("subagents.cancel-parent"):
                break
            if turn.cancelled:
                child.cancel()
            worker.join(0.005)
        return "It helped."

    def use_plan(self, turn, id, steps):
        listed = steps[:1] if broken("plans.complete") else [] if broken("plans.reported") else steps
        entries = [{"content": step, "priority": "high", "status": "pending"} for step in listed]
        if self.agent.may(broken("gates.plans"), "plan"):
            self.session.update("plan_update", plan={"type": "items", "planId": "plan", "entries": entries})
        else:
            self.session.update("plan", entries=entries)
        return "Planned."

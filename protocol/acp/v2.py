"""ACP version 2."""

from base64 import b64encode
from collections.abc import Iterator

from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.render import Renderer, block, chunk, plan_entries, present, state, update
from acptree.protocol.diffs import git_patch
from acptree.protocol.jsonrpc.framing import Json, whole_characters
from acptree.protocol.questions import Permission


class V2(Renderer):
    option_key = "configId"
    group_key = "groupId"

    def __init__(self, client: ClientCapabilities) -> None:
        super().__init__(client)
        self._terminals: set[str] = set()
        self._with_output: set[str] = set()
        self._begun: set[str] = set()  # messages, in a replay
        self._started: set[str] = set()
        self._state: ev.Running | ev.Idle = ev.Idle()
        # None until there has been a job. From then on each state lists all the work that outlives a turn.
        self._jobs: tuple[ev.Job, ...] | None = None
        self._background_calls: dict[str, None] = {}

    def render(self, event: ev.Event) -> Iterator[Json]:
        match event:
            case ev.Chunk(role, message_id, text) if self.replaying:
                yield self._replayed(role, chunk(role, message_id, text))
            case ev.Message(role, message_id, content):
                if self.replaying:
                    self._begun.add(message_id)
                yield update(role.value, messageId=message_id, content=[block(each) for each in content])
            case ev.Relayed():
                yield from self._relayed(event)
            case ev.ToolCall():
                yield from self._tool_call(event)
            case ev.TerminalOutput(call_id, text):
                data = b64encode(whole_characters(text).encode()).decode()
                if self.replaying and call_id not in self._with_output:
                    # This replaces what the client may still have, which chunks would be added to.
                    self._with_output.add(call_id)
                    yield update("terminal_update", terminalId=call_id, output={"data": data})
                else:
                    yield update("terminal_output_chunk", terminalId=call_id, data=data)
            case ev.TerminalExit(call_id, code):
                yield update("terminal_update", terminalId=call_id, exitStatus=present(exitCode=code))
            case ev.Plan():
                yield update("plan_update", plan={"type": "items", "planId": "plan", "entries": plan_entries(event)})
            case ev.Running() | ev.Idle():
                # Said again, an idle state must not pass for the end of another turn.
                self._state = event if isinstance(event, ev.Running) else ev.Idle()
                yield self._state_update(event)
            case ev.Jobs(jobs):
                yield from self._show_jobs(jobs)
            case _:
                yield from super().render(event)

    def _replayed(self, role: ev.Role, piece: Json) -> Json:
        """A message's first chunk replaces what the client may still have, which a chunk would be added to."""
        if piece["messageId"] in self._begun:
            return piece
        self._begun.add(piece["messageId"])
        return piece | {"sessionUpdate": role.value, "content": [piece["content"]]}

    def _state_update(self, event: ev.Running | ev.Idle) -> Json:
        listed = [{"type": "terminal", "terminalId": job.id} for job in self._jobs or ()]
        listed += [{"type": "tool_call", "toolCallId": call_id} for call_id in self._background_calls]
        return update("state_update", **state(event), background=None if self._jobs is None else listed)

    def _show_jobs(self, jobs: tuple[ev.Job, ...]) -> Iterator[Json]:
        before = self._jobs or ()
        self._jobs = jobs
        for job in (job for job in before if job not in jobs):
            # It was no child of ours, so its exit code is not known.
            yield update("terminal_update", terminalId=job.id, exitStatus={}, capabilities={})
        for job in (job for job in jobs if job not in before):
            yield update("terminal_update", terminalId=job.id, command=job.command, capabilities={"cancel": {}})
        yield self._state_update(self._state)

    def _relayed(self, event: ev.Relayed) -> Iterator[Json]:
        match event.meaning:
            case (ev.Chunk(role, message_id),):
                piece = {**event.update, "messageId": message_id}
                yield self._replayed(role, piece) if self.replaying else piece
            case (*_, ev.ToolCall() | ev.Plan()):
                *first, last = (each for meant in event.meaning for each in self.render(meant))
                yield from (
                    *first,
                    last | present(rawOutput=event.update.get("rawOutput"), _meta=event.update.get("_meta")),
                )
            case _:
                yield event.update  # The versions spell the rest alike.

    def _tool_call(self, call: ev.ToolCall) -> Iterator[Json]:
        fields = self.tool_call(call)
        if call.terminal and call.id not in self._terminals:
            self._terminals.add(call.id)
            fields.setdefault("content", [])
            yield update("terminal_update", terminalId=call.id, command=call.terminal.command, cwd=call.terminal.cwd)
        if call.id in self._terminals and "content" in fields:
            fields["content"].insert(0, {"type": "terminal", "terminalId": call.id})
        if call.status and call.status.final:
            self._terminals.discard(call.id)
            self._with_output.discard(call.id)
            self._started.discard(call.id)
        elif call.status and call.status is not ev.ToolStatus.PENDING:
            self._started.add(call.id)
        yield {"sessionUpdate": "tool_call_update", **fields}
        listed = call.id in self._background_calls
        if call.status and call.status.final:
            self._background_calls.pop(call.id, None)
        elif call.background:
            self._background_calls[call.id] = None
        if self._jobs is not None and listed != (call.id in self._background_calls):
            yield self._state_update(self._state)

    def tool_call(self, call: ev.ToolCall) -> Json:
        fields = super().tool_call(call)
        if call.status is ev.ToolStatus.PENDING and call.id in self._started:
            fields["status"] = "paused"  # a call never returns to pending
        return fields

    def opened(self, options: ev.Options, commands: ev.Commands) -> Json:
        return {"configOptions": self.options(options), "availableCommands": self.commands(commands)}

    def before_opened(self, state: ev.Running | ev.Idle, standing: list[ev.Event], *, replayed: bool) -> Iterator[Json]:
        if replayed:
            yield update("replay_complete")
        self._state = state
        shown = [event for event in standing if isinstance(event, ev.Title | ev.Jobs)]
        for event in shown:
            standing.remove(event)
            yield from self.render(event)
        if self._jobs is None:  # otherwise it came with them
            yield from self.render(state)

    def accepted(self, message_id: str) -> Json | None:
        return {"messageId": message_id}

    def finished(self, reason: ev.StopReason) -> Json | None:
        return None

    def commands(self, menu: ev.Commands) -> list[Json]:
        return [
            present(
                type="command",
                name=each.name,
                description=each.description,
                input={"type": "text", "hint": each.hint} if each.hint else None,
            )
            | each.extra
            for each in menu.commands
        ]

    def permission(self, question: Permission) -> Json:
        request = super().permission(question)
        subject = {"type": "tool_call", "toolCall": request.pop("toolCall")}
        request |= present(_meta=(question.original or {}).get("_meta"))
        return {**request, "title": question.tool.title or "Allow this tool call?", "subject": subject}

    def diff(self, diff: ev.Diff) -> Json:
        change = {"operation": "add" if diff.old is None else "modify", "path": diff.path, "fileType": "text"}
        return {"type": "diff", "changes": [change], "patch": {"format": "git_patch", "text": git_patch(diff)}}

    def status(self, status: ev.ToolStatus) -> str:
        return status.value

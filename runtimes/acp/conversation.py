"""The conversation of one thread of an ACP agent: what is shown of its updates, and what is kept for a replay."""

from collections.abc import Callable, Iterator, Sequence

from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.event_log import EventLog
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.costs import ThreadCost
from acptree.runtimes.acp.thread_notes import KeptNote

HISTORY_BATCH = 200


class AgentConversation:
    """It keeps the history, since the agent replays only as it opens a thread, and an editor can load an open one."""

    def __init__(self, send: Callable[[ev.Event], None], note: KeptNote, cost: ThreadCost, *, is_kept: bool) -> None:
        self.parser = parse.Parser(frozenset(note.now.prompts))
        self._send = send
        self._note = note
        self._cost = cost
        self._is_kept = is_kept
        self._history = EventLog()

    def history(self) -> Iterator[list[ev.Event]]:
        events = list(self._history)
        for start in range(0, len(events), HISTORY_BATCH):
            yield events[start : start + HISTORY_BATCH]

    def add_prompt(self, content: Sequence[ev.Block]) -> str:
        """Note a prompt that the agent has taken, and return its id."""
        message_id = self.parser.prompt_id(content[0])
        self._keep(ev.Message(ev.Role.USER, message_id, tuple(content)))
        self._note.keep(prompts=(*self._note.now.prompts, parse.digest(content[0])))
        return message_id

    def show(self, event: ev.Relayed) -> None:
        match event:
            case ev.Relayed(_, (ev.Commands() as menu,)):
                self._send(menu)
            case ev.Relayed(_, (ev.Title(title),)):
                self._note.keep(title=title)
                self._send(event)
            case ev.Relayed(update, (ev.Usage() as usage,)):
                self._send(ev.Relayed(update, (self._cost.counted(usage),)))
            case ev.Relayed(_, (ev.Plan() | ev.Notice(),)):
                self._send(event)
            case _:
                self._keep(event)
                self._send(event)

    def replayed(self, update: Json, *, is_first_process: bool) -> None:
        """Take in an update of the agent's replay. A later process replays what the history has already."""
        event = (self.parser if is_first_process else parse.Parser()).parse(update)
        if event.meaning and isinstance(event.meaning[0], ev.Commands | ev.Title | ev.Usage | ev.Plan):
            self._send(event.meaning[0])
        elif is_first_process:
            self._keep(event)

    def _keep(self, event: ev.Event) -> None:
        if self._is_kept:
            self._history.append(event)

"""pi's session files as conversations to show and to search. All of it blocks."""

import os
from collections.abc import Iterable

import attrs

from acptree.protocol.conversation import Entry, Who, entries_of
from acptree.protocol.events import ThreadInfo
from acptree.runtimes.interface.turn import without_remarks
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi.store import Store
from acptree.runtimes.pi_rpc.content import as_typed, text_in
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.state.files import passing_over_unreadable
from acptree.state.summaries import summarised


@attrs.frozen
class PiConversations:
    """Implements `Conversations`."""

    _config: PiConfig
    _store: Store

    def thread(self, thread_id: str) -> ThreadInfo | None:
        note = self._store.find(thread_id, None)
        return self.thread_in(note.file) if note and note.saved else None

    def read(self, thread_id: str) -> list[Entry]:
        from acptree.runtimes.pi_rpc.translate import Translator

        note = self._store.find(thread_id, None)
        if not (note and note.saved):
            return []
        entries = entries_of(Translator(note.cwd).replay_some(list(session_files.current_branch(note.file))))
        for entry in entries:
            entry.text = without_remarks(entry.text) if entry.who is Who.USER else entry.text
        return entries

    def files(self) -> Iterable[str]:
        listed = set()
        for entry in session_files.sessions_in(session_files.folders(self._config, None)):
            listed.add(entry.name.removesuffix(".jsonl").partition("_")[2])
            yield entry.path
        # A run or a project can have chosen another folder.
        for stored in summarised():
            with passing_over_unreadable():
                is_missed = stored.engine == "pi" and stored.id not in listed
                note = self._store.notes.find(stored.id) if is_missed else None
                if note and note.saved:
                    yield note.file

    def said_in(self, line: bytes) -> Iterable[Entry]:
        match session_files.parsed(line):
            case {"message": {"role": "user"} as message}:
                yield Entry(Who.USER, without_remarks(as_typed(text_in(message))))
            case {"message": {"role": "assistant"} as message}:
                yield Entry(Who.AGENT, text_in(message))

    def thread_in(self, file: str) -> ThreadInfo | None:
        found = session_files.header(file)
        return found and attrs.evolve(found, title=session_files.title(file), updated=os.path.getmtime(file))

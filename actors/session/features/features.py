"""The list of a session's features, and what is told to all of them."""

from collections.abc import Sequence

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.files.thread_files import ThreadFiles
from acptree.actors.session.features.fork import Fork
from acptree.actors.session.features.grace import Grace
from acptree.actors.session.features.jobs import Jobs
from acptree.actors.session.features.kept_guards import KeptGuards
from acptree.actors.session.features.limits import Limits
from acptree.actors.session.features.notify import Notify
from acptree.actors.session.features.permissions.gate import Permissions
from acptree.actors.session.features.settings import Settings
from acptree.actors.session.features.sleep import Sleep
from acptree.actors.session.features.spare import Spare
from acptree.actors.session.features.summary import Summaries
from acptree.actors.session.features.transcripts import Transcripts
from acptree.actors.session.features.undo.commands import Undo
from acptree.actors.session.features.until import Until
from acptree.actors.session.features.worktree import InWorktree
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev


class Features:
    """All the features of a session. Those that an engine or a request uses directly are also attributes."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.permissions = Permissions(thread)
        self.settings = Settings(thread, self.permissions)
        self.transcripts = Transcripts(thread)
        self.limits = Limits(thread)
        self.files = ThreadFiles(thread)
        self.undo = Undo(thread, self.files, self.permissions)
        self.jobs = Jobs(thread)
        self.grace = Grace(thread)
        self.kept_guards = KeptGuards(thread)
        self.summaries = Summaries(thread, self.limits, self.undo.changed_between)
        # Features are called in this order. Summaries must hear of a prompt that another refuses. Transcripts adds the
        # subagents' cost, so it must come before Limits.
        self.all: list[Feature] = [
            self.summaries,
            self.settings,
            self.transcripts,
            self.limits,
            self.undo,
            self.files,
            self.jobs,
            self.permissions,
            self.grace,
            Fork(thread),
            self.kept_guards,
            Sleep(thread),
            Spare(thread),
            Notify(thread),
            *filter(None, [self.permissions.sandbox]),
            Until(thread, self.permissions, self.files.command),
            InWorktree(thread),
        ]

    def show(self, event: ev.Event) -> None:
        """Pass an event through every feature, and show what they make of it."""
        if type(event) is ev.Relayed:
            # The features learn of it, and an ACP agent's own update is passed on as it came.
            for meaning in event.meaning:
                self._passed(meaning)
            self._thread.subscribers.relay(event)
        else:
            events: Sequence[ev.Event] = (event,)
            try:
                events = self._passed(event)
            finally:  # Even a feature's fault must not hide the end of a turn.
                for each in events:
                    self._thread.subscribers.emit(each)

    def _passed(self, event: ev.Event) -> Sequence[ev.Event]:
        events = [event]
        if type(event) is not ev.Chunk:
            for feature in self.all:
                events = [passed for each in events for passed in feature.event_passes(each)]
        return events

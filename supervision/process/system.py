"""What a POSIX system tells of its processes. Part of the keeper, and bound by its rule on imports."""

# A process that forks and exits while the table is read leaves a child that only a further listing shows.
MOST_LISTINGS = 8
# For tests: on Linux, do without the subreaper and without environments, as macOS must.
BLINDFOLD = "_ACPTREE_TEST_BLINDFOLD"


class Process:
    """One process at one moment. With `started`, which is on the clock of `System.now`, its id is never ambiguous."""

    __slots__ = ("group", "name", "parent", "pid", "session", "started", "zombie")

    def __init__(self, pid: int, parent: int, group: int, session: int, started: int, name: str, zombie: bool) -> None:
        self.pid = pid
        self.parent = parent
        self.group = group
        self.session = session
        self.started = started
        self.name = name
        self.zombie = zombie

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.started


Table = dict[int, Process]


class System:
    """The questions that we ask a system about its processes. None raises: what cannot be learned is None or empty."""

    # A descriptor that becomes readable when a process given to `watch_forks` forks.
    forks: int | None = None

    def now(self) -> int:
        """Return the time in milliseconds on the clock by which the system dates its processes."""
        raise NotImplementedError

    def namespace(self) -> str:
        """Return a word for the space in which our process ids hold. `notes.mjs` arrives at the same one."""
        raise NotImplementedError

    def boot(self) -> str:
        """Return a word that differs on each machine, and after each of its starts."""
        raise NotImplementedError

    def pids(self) -> set[int]:
        raise NotImplementedError

    def process(self, pid: int) -> Process | None:
        raise NotImplementedError

    def program(self, pid: int) -> str:
        raise NotImplementedError

    def arguments(self, pid: int) -> list[str]:
        raise NotImplementedError

    def environment(self, pid: int) -> bytes:
        """Return a process's environment as raw bytes, since it no longer parses once the process changes its title."""
        raise NotImplementedError

    def folder(self, pid: int) -> str:
        raise NotImplementedError

    def stamp(self, marker: str | None) -> None:
        """Give what we start from now on a form of `marker` that outlasts a cleared environment, if there is one."""

    def is_marked(self, pid: int, marker: str) -> bool:
        return f"\0{marker}=".encode() in b"\0" + self.environment(pid)

    def become_subreaper(self) -> bool:
        """Inherit the orphans among our descendants, if the system can arrange that."""
        return False

    def make_expendable(self, pid: int) -> None:
        """When memory runs out, have the system end this process and its later children before us, if it can."""

    def watch_forks(self, pids: list[int]) -> bool:
        """Watch these processes too. Return whether any watched process has forked since the last call."""
        return False

    def opened_by_desktop(self, process: Process) -> bool:
        """Return whether a process is an application that the desktop has started on someone's behalf."""
        return False

    def is_alive(self, identity: tuple[int, int]) -> bool:
        process = self.process(identity[0])
        return process is not None and process.identity == identity and not process.zombie

    def table(self, without: frozenset[int] = frozenset()) -> Table:
        """Return every process, but for the ids in `without`."""
        table: Table = {}
        tried = set(without)
        for _ in range(MOST_LISTINGS):
            new = self.pids() - tried
            if not new:
                break
            tried |= new
            for pid in sorted(new):
                process = self.process(pid)
                if process:
                    table[pid] = process
        return table

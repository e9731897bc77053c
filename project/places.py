"""Where the journal and its files are in the state folder."""

from pathlib import Path

from attrs import frozen


@frozen
class Places:
    state: Path

    @property
    def journal(self) -> Path:
        return self.state / "journal"

    @property
    def database(self) -> Path:
        return self.journal / "journal.sqlite"

    @property
    def locks(self) -> Path:
        """The folder with a lock for each thread that has the journal open."""
        return self.journal / "locks"

    @property
    def rescued(self) -> Path:
        """The folder with saved texts that an editor's unsaved text has replaced."""
        return self.journal / "rescued"

    @property
    def checkpoints(self) -> Path:
        """The folder in which version 0.2.0 kept a store for each thread."""
        return self.state / "checkpoints"

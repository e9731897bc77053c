"""Playing many sequences, and making a failed one short enough to read."""

import os
import shutil
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import attrs

from tests.project.model.disk import Disk, make_template
from tests.project.model.editors import EDITORS
from tests.project.model.oracle import Violation
from tests.project.model.sequence import Sequence

MOVES = 12
IN_MEMORY = "/dev/shm"


@attrs.frozen
class Outcome:
    counts: Counter
    log: list
    violation: Violation | None

    def __str__(self):
        return "\n".join([*self.log, str(self.violation)])


@attrs.frozen
class Campaign:
    """`make_driver` takes a folder and a Setup."""

    make_driver: object
    folder: Path
    template: Path

    @classmethod
    @contextmanager
    def open(cls, make_driver):
        with tempfile.TemporaryDirectory(prefix="model-", dir=IN_MEMORY if os.path.isdir(IN_MEMORY) else None) as name:
            folder = Path(name).resolve()
            yield cls(make_driver, folder, make_template(folder / "template"))

    def play(self, setup):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        violation = None
        with closing(self.make_driver(folder, setup)) as driver:
            disk = Disk(self.template, driver.project, folder / "outside")
            editor = EDITORS[setup.editor](driver.project)
            driver.start(disk, editor)
            sequence = Sequence(setup, disk, editor, driver)
            try:
                sequence.play()
            except Violation as error:
                violation = error
            except Exception as error:
                error.add_note("\n".join(sequence.log))
                raise
        shutil.rmtree(folder)
        heading = str(attrs.evolve(setup, moves=len(setup.moves)))
        return Outcome(sequence.counts + sequence.oracle.checks, [heading, *sequence.log], violation)

    def shrunk(self, setup, outcome):
        """Leave out each move without which the same rule is still broken."""
        for move in reversed(setup.moves[:-1]):
            shorter = attrs.evolve(setup, moves=tuple(each for each in setup.moves if each != move))
            tried = self.play(shorter)
            if tried.violation and tried.violation.rule == outcome.violation.rule:
                setup = shorter
                outcome = tried
        return outcome

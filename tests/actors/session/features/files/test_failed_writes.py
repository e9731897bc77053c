"""Real pi: a write that fails half way, as on a full disk, leaves the file as it was."""

import psutil
import pytest

from tests.support.lab import eventually
from tests.support.projects import begin_work, edit, lines, repository, start, texts, work

pytestmark = pytest.mark.full


def test_a_save_that_the_editor_cannot_finish_is_taken_back(lab):
    project = repository(lab.project, {"a.txt": lines(20)})
    thread = start(lab)

    def write_a_part(path, text):
        path.write_text(text[:30])
        raise OSError("No space left on device")

    thread.editor.buffers.write = write_a_part
    [card] = work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert "No space left" in card["told"]
    assert texts(project) == {"a.txt": lines(20)}


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It sets a limit of another process.")
def test_a_write_that_pi_cannot_finish_is_taken_back(lab):
    text = lines(100_000)
    project = repository(lab.project, {"a.txt": text})
    lab.extension('process.on("SIGXFSZ", () => {});')
    thread = start(lab, "--no-editor-files")
    [engine] = lab.engines(thread.editor)
    engine.rlimit(psutil.RLIMIT_FSIZE, (len(text) // 2, len(text) // 2))
    [card] = work(lab, thread, edit("a.txt", "line 1.", "agent"))
    assert "EFBIG" in card["told"]
    assert (project / "a.txt").stat().st_size == len(text)
    assert (project / "a.txt").read_text().startswith("line 1.\n")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It sets a limit of another process.")
def test_a_write_in_which_pi_dies_is_taken_back(lab):
    text = lines(100_000)
    project = repository(lab.project, {"a.txt": text})
    lab.extension('process.on("SIGXFSZ", () => {}).removeAllListeners("SIGXFSZ");')  # The signal then kills it.
    thread = start(lab, "--no-editor-files")
    [engine] = lab.engines(thread.editor)
    engine.rlimit(psutil.RLIMIT_CORE, (0, 0))
    engine.rlimit(psutil.RLIMIT_FSIZE, (len(text) // 2, len(text) // 2))
    assert begin_work(lab, thread, edit("a.txt", "line 1.", "agent")).end().error
    eventually((lambda: (project / "a.txt").stat().st_size == len(text)), "the file to be put back")
    assert (project / "a.txt").read_text().startswith("line 1.\n")

"""The Windows branches, with Windows Python under Wine. The bundle's ZCode.exe is Windows Node."""

import shutil

from tests.repository.test_systems import SHIM, UNDER_WINE, WINDOWS, dos, wine  # noqa: F401 (a fixture)
from tests.support.editor import Editor, Stdio
from tests.support.fakes.zcode.desktop import Bundle
from tests.support.lab import CACHE

pytestmark = UNDER_WINE


def test_a_thread_is_made_reloaded_and_deleted(zcode, wine):  # noqa: F811
    lab = zcode.lab
    bundle = Bundle(lab.folder / "Zoë & Co/ZCode", "win32")
    shutil.copy(WINDOWS / "node.exe", bundle.electron)
    shim = lab.write(lab.folder / "shim/sitecustomize.py", SHIM).parent
    env = {
        **wine,
        "LAB": lab.mark,
        "WINEPATH": ";".join(map(dos, (WINDOWS, WINDOWS / "Library/bin"))),
        "PYTHONPATH": ";".join(map(dos, (shim, CACHE.parent / ".typing"))),
        "PYTHONPYCACHEPREFIX": dos(CACHE / "tmp/windows"),
        "FAKE_ZCODE_JOURNAL": dos(zcode.journal_file),
        "ZCODE_NATIVE_ENTRY": dos(bundle.entry),
        "ZCODE_DATA_BASE_DIR": dos(lab.home),
        "ZCODE_ACP_STATE_DIR": dos(zcode.threads),
    }
    command = ["bash", "-c", 'exec wine "$@" 2> >(cat >&2)', "-", WINDOWS / "python.exe", "-m", "acptree.cli", "zcode"]
    editor = Editor(Stdio(command, env, lab.project, lab.log), dos(lab.project))
    lab.editors.append(editor)

    thread = editor.initialize().new()
    assert thread.say(zcode.answers("Dône")).text == "Dône"
    assert zcode.noted("started") == [dos(bundle.electron)]
    assert zcode.noted("env")[0]["ELECTRON_RUN_AS_NODE"] == "1"
    assert zcode.binding(thread.id)["cwd"] == dos(lab.project)
    thread.close()
    assert editor.load(thread.id).history.text == "Dône"
    thread.request("session/delete").result()
    assert list(zcode.threads.iterdir()) == []

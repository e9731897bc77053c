"""A thread's writes keep their order, and a slow one holds up no other thread."""

import subprocess
import sys
import threading

import pytest
import trio

from acptree.conformance.model import Call
from acptree.state import writes
from tests.support.lab import assert_gone, eventually

# A disk on which one rename in the folder $SLOW_IN lasts from the moment that the file `slow` exists until `fast` does.
SLOW_DISK = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int rename(const char *from, const char *to) {
    if (strstr(to, getenv("SLOW_IN")) && !unlink("slow"))
        while (access("fast", F_OK)) usleep(20000);
    return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


async def test_writes_keep_their_order_behind_a_slow_one_while_another_threads_go_on():
    free = threading.Event()
    written = []
    writes.soon("slow", free.wait)
    writes.soon("slow", lambda: written.append("second"))
    await writes.now("other", lambda: written.append("first"))
    free.set()
    await writes.now("slow", lambda: written.append("third"))
    assert written == ["first", "second", "third"]


async def test_a_write_is_done_though_its_caller_is_cancelled():
    written = []
    with trio.move_on_after(0):
        await writes.now("thread", lambda: written.append("it"))
    await writes.done("thread")
    assert written == ["it"]


async def test_a_failed_write_is_reported_and_does_not_stop_the_next(tmp_path):
    errors = []
    writes.soon("thread", (tmp_path / "missing/file").touch, errors.append)
    with pytest.raises(FileNotFoundError):
        await writes.now("thread", (tmp_path / "missing/other").touch)
    assert len(errors) == 1


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="It needs LD_PRELOAD.")
@pytest.mark.parametrize(
    ("folder", "ending"),
    [("pi/claims", "cancel"), ("pi/threads", "quit"), ("pi/modes", "cancel"), ("running", "cancel")],
)
def test_a_slow_state_folder_holds_up_no_other_threads_stop(lab, folder, ending):
    source = lab.write(lab.folder / "slow.c", SLOW_DISK)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", lab.folder / "slow.so", source, "-ldl"], check=True)
    env = {"LD_PRELOAD": str(lab.folder / "slow.so"), "SLOW_IN": f"/state/acptree/{folder}/"}
    editor = lab.editor("pi", "--no-spare", "--permission=ask", "--allow=run:sh", env=env)
    lab.write(lab.project / "job.sh", "echo $$ > job; exec sleep 60")
    lab.script["work"] = [[Call("bash", {"command": "sh job.sh"})], "done"]
    working = editor.new()
    working.start("work")
    job = lab.process_in("job")
    flag = lab.write(lab.project / "slow", "")
    try:
        editor.open("session/new")
        eventually(lambda: not flag.exists(), "the slow write")
        if ending == "cancel":
            working.cancel()
        else:
            editor.adapter.stdin.close()
        assert_gone([job])
    finally:
        (lab.project / "fast").touch()

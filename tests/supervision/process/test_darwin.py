"""What is particular to macOS, with a model of its calls that is laid out from the system's headers."""

import ctypes
import os
import select
import subprocess
import sys
from ctypes import c_char, c_int, c_int64, c_short, c_uint, c_ushort, c_void_p
from types import SimpleNamespace

import psutil

from acptree.supervision.process.darwin import Darwin
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.members import Members
from tests.support.lab import assert_gone, eventually

MARKER = "ACPTREE_TREE_1"


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


TIMEVAL = struct(seconds=c_int64, microseconds=c_int)
# fmt: off
EXTERN_PROC = struct(
    starttime=TIMEVAL, vmspace=c_void_p, sigacts=c_void_p, flag=c_int, stat=ctypes.c_byte, pid=c_int,
    oppid=c_int, dupfd=c_int, user_stack=c_void_p, exit_thread=c_void_p, debugger=c_int, sigwait=c_int,
    estcpu=c_uint, cpticks=c_int, pctcpu=c_uint, wchan=c_void_p, wmesg=c_void_p, swtime=c_uint,
    slptime=c_uint, realtimer=TIMEVAL * 2, rtime=TIMEVAL, ticks=c_int64 * 3, traceflag=c_int, tracep=c_void_p,
    siglist=c_int, textvp=c_void_p, holdcnt=c_int, signals=c_uint * 3, priorities=c_char * 3,
    comm=c_char * 17, pgrp=c_void_p, addr=c_void_p, xstat=c_ushort, acflag=c_ushort, ru=c_void_p,
)
EPROC = struct(
    paddr=c_void_p, sess=c_void_p, pcred=struct(lock=c_char * 72, ucred=c_void_p, ids=c_uint * 5),
    ucred=struct(ref=c_int, uid=c_uint, ngroups=c_short, groups=c_uint * 16),
    vm=struct(dummy=c_int, dummy2=c_void_p, dummy3=c_int * 5, dummy4=c_void_p * 3), ppid=c_int, pgid=c_int,
    jobc=c_short, tdev=c_int, tpgid=c_int, tsess=c_void_p, wmesg=c_char * 8, xsize=c_int, xs=c_short * 3,
    flag=c_int, login=c_char * 12, spare=c_int * 4,
)
# fmt: on
KINFO_PROC = struct(proc=EXTERN_PROC, eproc=EPROC)


class Libc:
    """Its ids are above any that Linux issues, and nothing here sends a signal."""

    def __init__(self):
        self.processes = {1: SimpleNamespace(parent=0, program="/sbin/launchd", block=b"", started=1)}

    def add(self, program, *arguments, parent=1, marked=True):
        pid = 5_000_000 + len(self.processes)
        words = [program, "", "", program, *arguments, *([f"{MARKER}=1"] if marked else [])]
        block = (1 + len(arguments)).to_bytes(4, "little") + "\0".join(words).encode()
        self.processes[pid] = SimpleNamespace(parent=parent, program=program, block=block, started=pid)
        return pid

    def proc_listallpids(self, room, size):
        if room is not None:
            room[: len(self.processes)] = list(self.processes)
        return len(self.processes)

    def proc_pidpath(self, pid, room, size):
        room.value = self.processes[pid].program.encode()
        return len(room.value)

    def sysctl(self, name, length, room, size, *_):
        *question, pid = name
        process = self.processes[pid]
        if process.program == "odd":
            return -1
        data = process.block
        if question == [1, 14, 1]:
            info = KINFO_PROC()
            info.proc.pid = pid
            info.proc.comm = os.path.basename(process.program).encode()[:16]
            info.proc.starttime = TIMEVAL(process.started, 250_000)
            info.eproc.ppid = process.parent
            info.eproc.pgid = 7
            data = bytes(info)
        ctypes.memmove(room, data, len(data))
        size.contents.value = len(data)
        return 0


def darwin(libc):
    return Darwin(libc, SimpleNamespace(kqueue=lambda: SimpleNamespace(fileno=lambda: -1)))


def test_a_process_is_read_from_the_systems_structures():
    libc = Libc()
    pid = libc.add("/opt/a b/node", "server.js", "", "x", parent=42)
    system = darwin(libc)
    found = system.process(pid)
    assert found.parent == 42
    assert found.group == 7
    assert found.started == pid * 1000 + 250
    assert found.name == "node"
    assert system.arguments(pid) == ["/opt/a b/node", "server.js", "", "x"]


def test_the_marker_condemns_daemons_but_not_what_open_has_started():
    libc = Libc()
    libc.add("odd")
    libc.add("/bin/sleep", marked=False)
    ours = {
        daemon := libc.add("/opt/homebrew/bin/node"),
        libc.add("/bin/bash", parent=daemon, marked=False),
        libc.add("/Library/Frameworks/Python.framework/Resources/Python.app/Contents/MacOS/Python"),
        libc.add("/Applications/Google Chrome.app/Contents/MacOS/Google Chrome", "--headless"),
        libc.add("/Applications/Mine.app/Contents/MacOS/Mine", parent=daemon),
    }
    docker = libc.add("/Applications/Docker.app/Contents/MacOS/Docker")
    libc.add("/usr/local/bin/vpnkit", parent=docker)
    libc.add("/usr/local/bin/a-daemon-of-dockers")
    system = darwin(libc)
    assert {process.pid for process in Members(system, MARKER, EXEMPT, "/project").find(system.table())} == ours


# A keeper on Linux whose only news of its tree is macOS's kqueue. The test says when a process has forked.
KEEPER = """
import os, sys
from types import SimpleNamespace
from acptree.supervision.process import darwin, keeper, linux

orders, reports, forks = map(int, sys.argv[1:4])
os.set_blocking(forks, False)

def control(changes, most, timeout):
    for pid, *flags in changes or ():
        assert flags == ["proc", 3, "fork"]
        open(f"{sys.argv[4]}/watched-{pid}", "w").close()
    try:
        return most and os.read(forks, most)
    except BlockingIOError:
        return []

events = SimpleNamespace(
    kqueue=lambda: SimpleNamespace(fileno=lambda: forks, control=control), kevent=lambda *fields: fields,
    KQ_FILTER_PROC="proc", KQ_EV_ADD=1, KQ_EV_CLEAR=2, KQ_NOTE_FORK="fork",
)
system, mac = linux.Blindfolded(), darwin.Darwin(None, events)
system.forks, system.watch_forks = mac.forks, mac.watch_forks
keeper.local_system = lambda: system
script = "echo $$; read _; setsid sh -c 'echo $$; read _; sleep 600 & echo $!'; echo; read _"
keeper.main(orders, reports, ("sh", "-c", script), "/", dict(os.environ), "MARKER", frozenset(), 0, None)
"""


def test_a_fork_wakes_the_keeper_which_then_owns_the_new_session(tmp_path):
    (orders, stop) = os.pipe()
    (heard, reports) = os.pipe()
    (forks, forked) = os.pipe()
    theirs = (orders, reports, forks)
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", "-c", KEEPER, *map(str, theirs), tmp_path]
    with subprocess.Popen(command, pass_fds=theirs, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True) as run:
        try:
            for _ in ("the child", "its command"):
                pid = int(run.stdout.readline())
                os.write(forked, b"!")
                eventually((tmp_path / f"watched-{pid}").exists, "the keeper to watch it")
                run.stdin.write(b"\n")
            orphan = psutil.Process(int(run.stdout.readline()))
            run.stdout.readline()
            eventually(lambda: not select.select([forks], [], [], 0)[0], "the keeper to take its events")
        finally:
            run.stdin.close()
            for descriptor in (*theirs, stop, heard, forked):
                os.close(descriptor)
    assert_gone([orphan])

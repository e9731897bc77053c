"""Runs acptree with its account calls sent to a mock, which no flag or variable can do.

Usage: launcher.py MOCK_URL KILL_AT ARGUMENTS. Any other connection ends the process. If KILL_AT is not 0, the
process kills itself just before it changes a thread's files for that many-th time.
"""

import itertools
import os
import signal
import sys

from acptree.cli.main import main
from acptree.runtimes.zcode.account import http

url, kill_at, *arguments = sys.argv[1:]
http.ORIGINS.update(dict.fromkeys(http.ORIGINS, url))
changes = itertools.count(1)


def watch(event, details):
    if event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in str(details):
        os._exit(99)
    changing = event in ("os.mkdir", "os.rename") or (event == "open" and details[2] & os.O_CREAT)
    if changing and "bb-native-" in str(details[0]) and next(changes) == int(kill_at):
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(watch)
main(arguments)

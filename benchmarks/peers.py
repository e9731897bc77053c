"""The adapters that are measured side by side."""

import subprocess
import time

import psutil

from tests.support.world import ACPTREE, CACHE, PEER, Client, World

OURS = "acptree"
PI_ACP = "pi-acp"
IN_PROCESS = "in-process peer"
BARE_PI = "bare pi"
PEERS = (PI_ACP, IN_PROCESS)

_BUN = str(CACHE / "bun/bin/bun")
_DAEMON = str(CACHE / "daemon-peer/node_modules/@victor-software-house/pi-acp/dist/index.mjs")


class _DaemonClient(Client):
    """Its threads run in a daemon that it starts, and that would outlive it."""

    def __init__(self, place: World) -> None:
        self._place = place
        try:
            super().__init__([_BUN, "--no-install", _DAEMON], place)
        except RuntimeError:
            time.sleep(10)  # It gives its daemon 3 s to start, which on a busy machine then starts without it.
            self._stop_daemon()
            raise

    def _stop_daemon(self) -> None:
        subprocess.run([_BUN, "--no-install", _DAEMON, "--daemon-stop"], env=self._place.env, capture_output=True)

    def __exit__(self, *_: object) -> None:
        below = psutil.Process(self.process.pid).children(recursive=True)
        self._stop_daemon()
        super().__exit__()
        for process in psutil.wait_procs(below, timeout=2)[1]:
            process.kill()


def launch(name: str, place: World, *flags: str) -> Client:
    """`flags` are for acptree."""
    if name == IN_PROCESS:
        return _DaemonClient(place)
    return Client([ACPTREE, "pi", *flags] if name == OURS else [PEER], place)

"""Threads of real pi with a sandbox, and servers on loopback for their commands to reach."""

import os
import shlex
import socket
import sys
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.lab import ACPTREE
from tests.support.projects import bash, begin_work, start

PYTHON = shlex.quote(os.path.realpath(sys.executable))
COMMIT = "git add -A && git -c user.name=Tests -c user.email=tests@example.invalid commit -qm Work"
# To the proxy this is another host than localhost.
OTHER_HOST = "127.0.0.2"
ASK = '"$HOME"/.local/state/acptree/sandboxes/*/bin/ask'
AS_A_USER = ("unshare", "--map-user=1000", "--map-group=1000", "setpriv", "--inh-caps=-all", "--ambient-caps=-all")


def run_as_a_user(lab, monkeypatch):
    """From now on acptree has no capabilities, and is not the root of its namespace."""
    launcher = lab.write(lab.folder / "acptree", f'#!/bin/sh\nexec {shlex.join([*AS_A_USER, str(ACPTREE)])} "$@"\n')
    launcher.chmod(0o755)
    for module in ("lab", "agents"):
        monkeypatch.setattr(f"tests.support.{module}.ACPTREE", launcher)


def sandboxed(lab, *flags, **options):
    return start(lab, "--sandbox", "--no-checkpoints", *flags, **options)


def run(lab, thread, *commands):
    """Run commands in one turn, and return what the model is told of each."""
    turn = begin_work(lab, thread, *map(bash, commands)).end()
    assert turn.stop == "end_turn", turn.error
    return [message.text for message in lab.model.requests[-1].messages if message.role == "tool"][-len(commands) :]


@contextmanager
def server(host=OTHER_HOST, text="served"):
    """A web server. It has its `place`, and the `requests` that it has had."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            made.requests.append(self)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as made:
        made.requests = []
        made.place = f"{host}:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield made
        finally:
            made.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def page_at(port):
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://localhost:{port}/page").read()
    return None


def serve(port):
    return (
        f"{PYTHON} -m http.server {port} &> /dev/null & until curl -so /dev/null localhost:{port}; do sleep 0.02; done"
    )

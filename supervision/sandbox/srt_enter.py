"""The step before srt, for each command: it leaves out the secret variables. Standard library only."""

import json
import os
import signal

from acptree.supervision.sandbox.policy import Policy

_INSIDE = 'export ACPTREE_SANDBOX_PROXY="$https_proxy" PATH="$0"; exec "$@"'


def main(folder: str, srt: str, *command: str) -> None:
    with open(os.path.join(folder, "policy.json"), "rb") as file:
        policy = Policy(*json.load(file))
    with open(os.path.join(folder, "entries"), "ab") as entries:
        entries.write(b"\n")
    env = policy.environment(os.environ)
    path = env.get("PATH", os.defpath)
    # srt runs outside, so it must not take its own programs from where a command can write.
    safe = (each for each in path.split(os.pathsep) if os.path.isabs(each))
    env["PATH"] = os.pathsep.join(each for each in safe if policy.against_write(f"{os.path.realpath(each)}/x"))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = [srt, "--settings", os.path.join(folder, "srt.json"), "--", "/bin/sh", "-c", _INSIDE, path, *command]
    os.execve(srt, words, env)

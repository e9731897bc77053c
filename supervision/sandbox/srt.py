"""The back end for macOS, which runs each command through srt, Anthropic's sandbox runtime, and our own proxy."""

import json
import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import trio

from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.sandbox.back_end import BackEnd, Report, Serve, Unavailable, module_command
from acptree.supervision.sandbox.policy import Policy
from acptree.supervision.sandbox.streams import serve_each

VARIABLE = "ACPTREE_SRT"
MISSING = f"Run `npm install --global @anthropic-ai/sandbox-runtime`, or name its program `srt` in {VARIABLE}."
DIFFERS = (
    "This sandbox is built on srt, which protects less.\n"
    "On macOS, commands reach every service on localhost. Of the hidden settings that do not exist yet, only the "
    "well-known ones are protected, and only on macOS. A refused write adds no note to a command's result. A secret "
    "variable that your shell's profile works out, and does not spell out, is set again."
)


class Srt(BackEnd):
    caveat = DIFFERS

    _port: int  # of our proxy

    def __init__(self, folder: Path, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        super().__init__(folder, env, warn)
        chosen = env.get(VARIABLE, "").strip() or "srt"
        found = shutil.which(chosen, path=env.get("PATH"))
        if found is None:
            raise Unavailable(f"{chosen} was not found. {MISSING}")
        self.built_on = os.path.abspath(found)
        self._entries = folder / "entries"  # a line for each command

    async def start(self, parent: Actor, policy: Policy, proxy: Serve) -> None:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self._port = listener.socket.getsockname()[1]
        parent.beside(partial(serve_each, listener.socket, proxy))
        await off_loop(self._entries.write_bytes, b"")
        enter = module_command("srt_enter", str(self.folder), self.built_on)
        await off_loop(self.write_script, self.program, f'exec {shlex.join(enter)} "$@"')
        await self.apply(policy)

    async def apply(self, policy: Policy) -> None:
        await off_loop(self._write, policy)

    def _write(self, policy: Policy) -> None:
        caches = {variable: str(self.temporary / variable.lower()) for variable in policy.caches.values()}
        variables = {**caches, "CLAUDE_CODE_TMPDIR": str(self.temporary)}  # srt makes it TMPDIR.
        self.replace_file(self.folder / "policy.json", json.dumps(policy._replace(variables=variables)))
        self.replace_file(self.folder / "srt.json", json.dumps(settings(policy, str(self.temporary), self._port)))

    async def report(self) -> Report:
        return Report({}, await off_loop(os.path.getsize, self._entries))


def settings(policy: Policy, temporary: str, proxy_port: int) -> dict[str, object]:
    """Return a policy as srt's settings. It looks at the disk."""
    writable = [*policy.workspace, *policy.git_folders, *policy.granted, temporary]
    beside = (os.path.join(top, name) for top in filter(os.path.isdir, writable[:-1]) for name in os.listdir(top))
    present = [each for each in (*beside, *policy.in_use) if os.path.exists(each) and each not in writable]
    protected = [each for each in present if policy.against_write(each)]

    def literal(paths: list[str]) -> list[object]:
        return [{"path": each, "literal": True} for each in dict.fromkeys(paths)]

    return {
        "filesystem": {
            "allowWrite": literal(writable),
            "denyWrite": [*literal(protected), *policy.protected_globs],
            "denyRead": literal(list(policy.hidden)),
            "allowRead": literal(
                [*policy.shown, *policy.landmarks, *(each for each in writable if not policy.hides(each))]
            ),
        },
        "network": {
            "allowedDomains": [],
            "deniedDomains": [],
            "httpProxyPort": proxy_port,
            "allowLocalBinding": True,
            "allowUnixSockets": [temporary],
        },
        "allowPty": True,
    }

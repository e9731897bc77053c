"""The back end for Linux. A thread has its own users, processes and network, and each command has its own mounts."""

import array
import json
import os
import shlex
import shutil
import socket
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio

from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.jobs import SANDBOX
from acptree.supervision.process.spawn import Launch
from acptree.supervision.sandbox import enter, mounts
from acptree.supervision.sandbox.back_end import BackEnd, Report, Serve, Unavailable, module_command, proxy_variables
from acptree.supervision.sandbox.policy import Policy, Why, deepest
from acptree.supervision.sandbox.ports import Ports
from acptree.supervision.sandbox.streams import serve_each

VARIABLE = "ACPTREE_BWRAP"
START_SECONDS = 30
UNMASKED = (
    "The sandbox cannot hide the socket that was made as {}, since that name has gone.\n"
    "If it has been renamed, commands can send it datagrams. `--deny read:PATH` hides it under its new name."
)


def find_bubblewrap(env: Mapping[str, str]) -> str:
    """Return the user's choice, or else the one that came with acptree, or else the system's."""
    bundled = map(os.path.dirname, (sys.executable, os.path.realpath(sys.executable)))
    chosen = env.get(VARIABLE, "").strip()
    found = shutil.which(chosen or "bwrap", path=os.pathsep.join([*bundled, env.get("PATH", os.defpath)]))
    if found is None:
        raise Unavailable(
            f"{chosen or 'bubblewrap'} was not found. Install bubblewrap 0.10 or newer, or name it in {VARIABLE}."
        )
    return os.path.realpath(found)


class Bubblewrap(BackEnd):
    _holder: ChildProcess
    _channel: trio.socket.SocketType
    _pid: int  # of the holder
    _ports: Ports

    def __init__(self, folder: Path, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        super().__init__(folder, env, warn)
        self.built_on = find_bubblewrap(env)
        self._nsenter = shutil.which("nsenter", path=f"{os.defpath}:{env.get('PATH', '')}")
        if self._nsenter is None:
            raise Unavailable("nsenter was not found. Install util-linux.")
        for name in mounts.TEMPORARY.values():
            (folder / name).mkdir(exist_ok=True)
        self._enter = self.copy_tool(Path(enter.__file__))
        self.forgetting_secrets = f'\\eval "$({self._enter} || echo exit {enter.CANNOT_RUN})"'
        mounts.make_covers(self.tools)
        self._unmasked: set[str] = set()  # the sockets of which the user has been told
        self._shown = mounts.still_shown(env.get("HOME") or "/")
        self._caches: dict[str, str] = {}  # the overlay of each
        self._layered: dict[str, str] = {}  # those of them that commands get now
        self._variables: dict[str, str] = {}
        self._asking = trio.StrictFIFOLock()
        self._written: dict[str, object] = {}

    async def start(self, parent: Actor, policy: Policy, proxy: Serve) -> None:
        overlays = await off_loop(self._overlays, policy)
        namespaces = ("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL")
        view = ("--dev-bind", "/", "/", "--proc", "/proc", *overlays)
        capabilities = ("--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SYS_CHROOT")
        holder = module_command("holder", str(self.folder))
        argv = (self.built_on, *namespaces, *view, *capabilities, "--as-pid-1", *holder)
        launch = Launch(argv, "/", self._env, frozenset())
        with trio.socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
            await self._bind(door)
            self._holder = ChildProcess(parent, "bubblewrap", launch, kind=SANDBOX)
            self._channel = await self._accept(door)
        self._pid, _, _ = struct.unpack("3i", self._channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        self._written = {}
        self._ports = Ports(self._pid, self._socket, parent.beside, self._warn)
        parent.beside(partial(self._follow_holder, self._channel))
        listener = await self._ports.listen_inside(0)
        self._variables |= {**proxy_variables(listener.getsockname()[1]), "TMPDIR": "/tmp", "XDG_RUNTIME_DIR": "/tmp"}
        parent.beside(partial(serve_each, listener, proxy))
        await self.apply(policy)

    def _overlays(self, policy: Policy) -> list[str]:
        """Give commands the user's caches to read, and keep what they add apart. Return the holder's options."""
        options: list[str] = []
        self._caches = {}
        for place, variable in policy.caches.items():
            upper, work, merged = (self.folder / "caches" / variable / name for name in ("upper", "work", "merged"))
            if os.path.isdir(place) and not deepest([place], str(self.folder)):
                for each in (upper, work, merged):
                    each.mkdir(parents=True, exist_ok=True)
                options += ["--overlay-src", place, "--overlay", str(upper), str(work), str(merged)]
                self._caches[place] = str(merged)
            else:
                self._variables[variable] = f"/tmp/{variable.lower()}"
        return options

    async def _bind(self, door: trio.socket.SocketType) -> None:
        folder = os.open(self.folder, os.O_PATH)  # A socket's path must be short.
        try:
            (self.folder / "socket").unlink(missing_ok=True)
            await door.bind(f"/proc/self/fd/{folder}/socket")
        finally:
            os.close(folder)
        door.listen()

    async def _accept(self, door: trio.socket.SocketType) -> trio.socket.SocketType:
        accepted = None
        with trio.move_on_after(START_SECONDS):
            async with trio.open_nursery() as waiting:

                async def notice_exit() -> None:
                    await self._holder.wait()
                    waiting.cancel_scope.cancel()

                waiting.start_soon(notice_exit)
                accepted, _ = await door.accept()
                waiting.cancel_scope.cancel()
        if accepted is None:
            raise Unavailable(self._holder.stderr_tail or f"bubblewrap did not start in {START_SECONDS} s.")
        return accepted

    async def _follow_holder(self, channel: trio.socket.SocketType) -> None:
        with channel:
            async for _ in self._holder.stdout:
                self._ports.look_soon()
            status = await self._holder.wait()
        raise OSError(f"The sandbox {status}, and its commands with it. {self._holder.stderr_tail}".strip())

    async def _ask(self, request: object) -> tuple[Any, list[int]]:
        with suppress(ConnectionError):  # The holder has ended.
            async with self._asking:
                await self._channel.send(json.dumps(request).encode())
                # An answer that was left unread would be taken for the next request's.
                with trio.move_on_after(START_SECONDS, shield=True):
                    packet, extras, _, _ = await self._channel.recvmsg(
                        enter.LARGEST_PACKET, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC
                    )
                    if packet:
                        return json.loads(packet), [each for _, _, data in extras for each in array.array("i", data)]
        self._holder.kill()
        raise OSError("The sandbox has stopped answering.")

    async def _socket(self, family: int) -> trio.socket.SocketType:
        """Return a new socket in the sandbox's network."""
        answer, descriptors = await self._ask({"socket": int(family)})
        if not descriptors:
            raise OSError(answer["errno"], os.strerror(answer["errno"]))
        return trio.socket.socket(fileno=descriptors[0])

    async def apply(self, policy: Policy) -> None:
        changed, unmasked = await off_loop(self._write, policy)
        for name, content in changed.items():
            await self._ask({name: f"{name}.json"})
            self._written[name] = content
        for path in set(unmasked) - self._unmasked:
            self._unmasked.add(path)
            self._warn(UNMASKED.format(path))
        if self._layered:
            await self._ask({"renew": list(self._layered.values())})

    def _still_layered(self, policy: Policy) -> dict[str, str]:
        """Return the overlays of the caches that the user has neither opened for writing nor removed."""
        return {at: each for at, each in self._caches.items() if at not in policy.opened and os.path.isdir(at)}

    def _write(self, policy: Policy) -> tuple[dict[str, object], list[str]]:
        """Write the program that confines a command, and the holder's files.

        Returns the contents of those that have changed, and the sockets that could not be masked.
        """
        self._layered = self._still_layered(policy)
        inside = (*mounts.TEMPORARY, "/dev", *self._layered, *policy.temporary)
        policy = policy._replace(temporary=inside, shown=(*self._shown, *policy.shown), variables=self._variables)
        join = (str(self._nsenter), "--preserve-credentials", f"--target={self._pid}", "-U", "-m", "-p", "-n", "-i")
        # In a further user namespace, a command could move its mounts about.
        namespaces = ("--unshare-user", "--disable-userns", "--cap-drop", "ALL")
        view = mounts.view(policy, self.folder, self.tools, self._layered)
        words = shlex.join([*join, self.built_on, *namespaces, *view.options])
        line = f'exec {words} --chdir "$PWD" {self._enter} "$@"'
        if line != self._written.get("line"):
            self.write_script(self.program, f"cd -P . || exit\n{line}")
            self._written["line"] = line
        files: dict[str, object] = {"policy": policy, "masks": view.masks}
        changed = {name: content for name, content in files.items() if content != self._written.get(name)}
        for name, content in changed.items():
            self.replace_file(self.folder / f"{name}.json", json.dumps(content))
        return changed, view.unmasked

    async def report(self) -> Report:
        answer, _ = await self._ask({"report": True})
        return Report({path: Why[why] for path, why in answer["refused"].items()}, answer["entered"])

    def layers(self) -> Mapping[str, Path]:
        temporary = {place: self.folder / name for place, name in mounts.TEMPORARY.items()}
        return temporary | {place: Path(merged).with_name("upper") for place, merged in self._layered.items()}

    async def let_out(self, ports: set[int]) -> None:
        await self._ports.let_out(ports)

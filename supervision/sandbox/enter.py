"""The last step into the sandbox: it puts a command under the holder's filter, and leaves out the secret variables.

It is run as a script before each command, inside its mounts. It imports only what is built in C, since the
modules `ctypes`, `socket` and `os` would double its time.

Without arguments it prints the shell's commands that leave those variables out again, once a profile has set them.
"""

import _ctypes
import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

ADDRESS = "\0acptree-holder"
LARGEST_PACKET = 1 << 20
CANNOT_RUN = 126
READY = b"\0"

_SET_FILTER = 1
# With the second, no signal interrupts a call that the holder has begun to carry out.
_NEW_LISTENER = 8
_ONLY_KILLS_INTERRUPT = 32


def _install(number: int, steps: bytes) -> int:
    """Put this process under a filter, and return the descriptor on which its calls can be received."""
    address = id(steps) + bytes.__basicsize__ - 1  # where CPython keeps the bytes
    program = b"".join(each.to_bytes(8, sys.byteorder) for each in (len(steps) // 8, address))
    system_call = _ctypes.dlsym(_ctypes.dlopen(""), "syscall")
    arguments = (number, _SET_FILTER, _NEW_LISTENER | _ONLY_KILLS_INTERRUPT, program)
    listener: int = _ctypes.call_function(system_call, arguments)
    if listener < 0:
        raise OSError("seccomp gave no listener.")
    return listener


def _variables(packet: bytes) -> dict[bytes, bytes]:
    return dict(each.split(b"=", 1) for each in packet.split(b"\0") if b"=" in each)


def _print_changes(given: dict[bytes, bytes], kept: dict[bytes, bytes]) -> None:
    for name, value in given.items():
        if name.replace(b"_", b"a").isalnum() and kept.get(name) != value:
            quoted = kept.get(name, b"").replace(b"'", b"'\\''")
            sys.stdout.buffer.write(b"%s='%s'\n" % (name, quoted) if name in kept else b"\\unset -v %s\n" % name)


def main() -> None:
    holder = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    holder.connect(ADDRESS)
    with open("/proc/self/environ", "rb") as file:  # Python has changed its own copy.
        given = file.read()
    holder.send(given or b"\0")
    env = _variables(holder.recv(LARGEST_PACKET))
    if not sys.argv[1:]:
        _print_changes(_variables(given), env)
        return
    number, _, steps = holder.recv(LARGEST_PACKET).partition(b"\0")
    listener = _install(int(number), steps)
    holder.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
    answer = holder.recv(LARGEST_PACKET)
    if answer != READY:
        raise OSError(answer.decode(errors="replace") or "The sandbox has ended.")
    holder.close()
    posix.chdir(posix.getcwd())  # A mask does not cover a folder for a process that is already in it.
    posix.closerange(3, 1 << 20)
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored, _signal.SIG_DFL)
    if "/" in sys.argv[1]:
        posix.execve(sys.argv[1], sys.argv[1:], env)
    posix.execve("/usr/bin/env", ["env", *sys.argv[1:]], env)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        print(f"acptree's sandbox could not run this command: {error}", file=sys.stderr)
        sys.exit(CANNOT_RUN)

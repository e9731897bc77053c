"""The program by which a model asks for more than its sandbox allows.

It is run as a script inside the sandbox, so it imports nothing of acptree's. It reaches the adapter through the proxy.
"""

import json
import os
import socket
import stat
import sys

NO_INPUT = (
    "A command outside gets no input, so nothing was asked or run. Have the command itself read a file, "
    "or add `< /dev/null` if it needs none."
)


def _has_input() -> bool:
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def main() -> int:
    if "ACPTREE_SANDBOX_PROXY" not in os.environ:
        sys.exit("This command is not in acptree's sandbox, so acptree cannot give it more.")
    # The question would not show it, and a command such as `cat > file` would empty its file without it.
    if sys.argv[1:2] == ["outside"] and _has_input():
        sys.exit(NO_INPUT)
    port = int(os.environ["ACPTREE_SANDBOX_PROXY"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as proxy:
        proxy.sendall(b"CONNECT acptree.invalid:443 HTTP/1.1\r\nHost: acptree.invalid\r\n\r\n")
        lines = proxy.makefile("rb")
        while lines.readline().strip():
            pass
        proxy.sendall(json.dumps({"words": sys.argv[1:], "cwd": os.getcwd()}).encode() + b"\n")
        output, status, remark = json.loads(lines.readline() or '["", 1, "The request was withdrawn.\\n"]')
    sys.stdout.buffer.write(output.encode(errors="replace"))
    sys.stdout.buffer.flush()
    sys.stderr.write(remark)
    return int(status)


if __name__ == "__main__":
    sys.exit(main())

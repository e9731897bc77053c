"""The program by which a model asks for more than its sandbox allows.

It is run as a script inside the sandbox, so it imports nothing of acptree's. It reaches the adapter through the proxy.
"""

import json
import os
import socket
import sys


def main() -> int:
    if "ACPTREE_SANDBOX" not in os.environ:
        sys.exit("This command is not in acptree's sandbox, so acptree cannot give it more.")
    port = int(os.environ["ACPTREE_SANDBOX"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as proxy:
        proxy.sendall(b"CONNECT acptree.invalid:443 HTTP/1.1\r\nHost: acptree.invalid\r\n\r\n")
        lines = proxy.makefile("rb")
        while lines.readline().strip():
            pass
        proxy.sendall(json.dumps({"words": sys.argv[1:], "cwd": os.getcwd()}).encode() + b"\n")
        output, status = json.loads(lines.readline() or '["The request was withdrawn.\\n", 1]')
    sys.stdout.buffer.write(output.encode(errors="replace"))
    return int(status)


if __name__ == "__main__":
    sys.exit(main())

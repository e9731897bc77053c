"""`acptree connect`."""

import ssl
import sys
from os.path import expanduser
from urllib.parse import urlsplit

import trio

from acptree.actors.remote.dialer import Dialer, Remote
from acptree.actors.root import until_dismissed
from acptree.cli import flags, tokens
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.transport.lines import Lines
from acptree.protocol.transport.websocket import trusted_roots
from acptree.runtimes.interface.settings import seconds
from acptree.supervision.process.pipes import take_stdio

DESCRIPTION = """Joins an editor, on standard input and output, to an ACP server over WebSocket.
With `acptree serve` at the other end it reconnects by itself, and the editor sees one unbroken turn."""


def run(argv: list[str]) -> int:
    parser = Parser("connect", DESCRIPTION, "acptree connect wss://build.example.com/acp --token-file ~/.acptree-token")
    parser.add_argument("url", metavar="URL", help="ws://… or wss://…")
    tokens.add_token_flag(parser)
    parser.add_argument(
        "--ca", type=expanduser, metavar="FILE", help="trust this certificate authority, or self-signed certificate"
    )
    parser.add_argument("--allow-plain", action="store_true", help="allow ws:// beyond loopback, as inside a VPN")
    parser.add_argument(
        "--retry", type=seconds, default=900, metavar="SECONDS", help="how long to try after a dropped link (900)"
    )
    flags.add_trace_flag(parser)
    options = parser.parse(argv)
    try:
        url = urlsplit(options.url.strip())
        valid = url.scheme in ("ws", "wss") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        parser.error("URL must look like ws://HOST:PORT/acp or wss://HOST/acp.")
    local = tokens.is_loopback(url.hostname or "")
    if url.scheme == "ws" and not (local or options.allow_plain):
        parser.error(
            f"ws:// would send your token and code to {url.hostname} unencrypted. Use wss://, or --allow-plain."
        )
    token = tokens.given_token(parser, options)
    # The token that `serve` made on this machine is for this machine alone.
    if token is None and local and tokens.own_token_file().exists():
        token = tokens.read_token(parser, tokens.own_token_file())
    tls = None
    try:
        if url.scheme == "wss":
            tls = ssl.create_default_context(cafile=options.ca) if options.ca else trusted_roots()
    except OSError as error:
        parser.error(f"{f'--ca {options.ca}' if options.ca else 'SSL_CERT_FILE'} cannot be used: {error}.")
    flags.start_logging(flags.log_level(parser))
    flags.start_trace(parser, options.trace, "connect")
    failure: Failure | None = None

    async def work() -> None:
        nonlocal failure
        failure = await Dialer(Remote(url.geturl(), token, tls, options.retry), Lines(*take_stdio())).run()

    number = trio.run(until_dismissed, work)
    if failure:
        print(f"{parser.prog}: {failure.message}", file=sys.stderr)
    return 128 + number if number else int(failure is not None)

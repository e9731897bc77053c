"""`acptree connect`."""

import ssl
import sys
from functools import partial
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
from acptree.runtimes.interface.settings import AT_START, seconds
from acptree.supervision.process.pipes import take_stdio

DESCRIPTION = """Joins an editor, on standard input and output, to an ACP server over WebSocket.
With `acptree serve` at the other end it reconnects by itself, and the editor sees one unbroken turn."""


def make_parser() -> Parser:
    parser = Parser("connect", DESCRIPTION, "acptree connect wss://build.example.com/acp --token-file ~/.acptree-token")
    parser.add_argument("url", metavar="URL", help="ws://… or wss://…")
    tokens.add_token_flag(parser)
    add = partial(parser.setting, not_per_project=AT_START)
    add("ca", "trust this certificate authority, or self-signed certificate", expanduser, "FILE")
    add("allow-plain", "allow ws:// beyond loopback, as inside a VPN")
    add("retry", "how long to try after a dropped link (default: 15m)", seconds, "TIME", 900)
    flags.add_trace_flag(parser)
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    with flags.at_start(parser):
        options = flags.in_force(parser, parser.parse(argv), command="connect")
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
    flags.start_trace(parser, options, "connect")
    failure: Failure | None = None

    async def work() -> None:
        nonlocal failure
        failure = await Dialer(Remote(url.geturl(), token, tls, options.retry), Lines(*take_stdio())).run()

    number = trio.run(until_dismissed, work)
    if failure:
        print(f"{parser.prog}: {failure.message}", file=sys.stderr)
    return 128 + number if number else int(failure is not None)

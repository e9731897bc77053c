"""`acptree serve`."""

import argparse
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from os.path import expanduser

import trio

from acptree.actors.connection.services import EngineService
from acptree.actors.remote.listener import POLICY, Listener, Service
from acptree.actors.root import STOP_SIGNALS, adapter, relay
from acptree.cli import flags, tokens
from acptree.cli.commands import agent, stdio
from acptree.cli.parser import Parser
from acptree.protocol.transport.http_auth import ACP_PATH, AccessPolicy
from acptree.runtimes.interface.settings import AT_START, Options, seconds, suggestion
from acptree.runtimes.interface.spec import OtherCommand, Serving
from acptree.runtimes.registry import ENGINES
from acptree.supervision.actor import Actor, ChildFailed, ChildSpec, root_cause
from acptree.supervision.clock import AwakeClock
from acptree.supervision.process.spawn import adopt_orphans

DESCRIPTION = f"""Serves ACP over WebSocket, and prints its URL. Whoever has the token can run commands as you.
ENGINE is one of {", ".join(ENGINES)} with any of its own options, or `agent -- COMMAND` to relay another ACP agent."""
LISTEN = "127.0.0.1:7423"

Opener = Callable[[], AbstractAsyncContextManager[tuple[Actor, Service]]]


def address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def _checked_address(text: str) -> str:
    address(text)
    return text


def make_parser() -> Parser:
    parser = Parser("serve", DESCRIPTION, "acptree serve pi --listen 127.0.0.1:0", "ENGINE [options] [-- arguments]")
    add = partial(parser.setting, not_per_project=AT_START)
    add("listen", f"default: {LISTEN}; port 0 picks one", _checked_address, "HOST:PORT", LISTEN)
    tokens.add_token_flag(parser)
    add("cert", "serve TLS with this certificate chain", expanduser, "FILE")
    add("key", "its private key, unless the same file holds it", expanduser, "FILE")
    add("behind-proxy", "state that a proxy provides TLS, to listen beyond loopback")
    add("allow-origin", "admit requests with this Origin", str, "ORIGIN", adds_up=True)
    about = "how long work outlives a dropped link (default: 15m)"
    add("grace", about, seconds, "TIME", 900, variable=f"{flags.PREFIX}GRACE")
    add("drain", "how long SIGTERM waits for running turns (default: 30s)", seconds, "TIME", 30)
    return parser


def _tls(parser: Parser, options: argparse.Namespace) -> ssl.SSLContext | None:
    if not options.cert:
        return parser.error("--key needs --cert.") if options.key else None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.cert, options.key)
    except OSError as error:
        parser.error(f"--cert {options.cert} and its key cannot be used: {error}.")
    return context


def _listen(parser: Parser, options: argparse.Namespace) -> socket.socket:
    host, port = address(options.listen)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not (tokens.is_loopback(str(place[0])) or options.cert or options.behind_proxy):
            parser.error(f"{host} is not loopback, so it needs --cert and --key, or --behind-proxy if a proxy has TLS.")
        return socket.create_server(place, family=family, backlog=1024)
    except OSError as error:
        parser.error(f"cannot listen on {host}:{port}: {error}.")


@asynccontextmanager
async def _engine(engine: stdio.Configured, wanted: Serving) -> AsyncIterator[tuple[Actor, Service]]:
    config = stdio.session_config(engine, lingers=True, is_durable=engine.options.durable)
    async with adapter(wanted.runtime(), config, spare=wanted.early is not None) as (root, sessions):
        yield root, EngineService(root, sessions)


def _opener(name: str, argv: list[str], own: Options) -> tuple[Opener, Options]:
    """What to serve, and its settings."""
    if name == "agent" and agent.needs_threads(argv, "serve"):
        name = "acp"
    if name == "agent":
        plan = agent.plan(argv, "serve")
        return partial(relay, plan.launch, partial(agent.admit, "serve")), plan.options
    grace = [f"--grace={own.grace}"] if own.source("grace") == "flag" else []
    engine = stdio.configure(name, [*grace, *argv], command="serve")
    if isinstance(engine.wanted, OtherCommand):
        engine.parser.error(f"{engine.wanted.name} is a command of `{engine.parser.prog}`, and serves no editor.")
    return partial(_engine, engine, engine.wanted), engine.options


async def _serve(
    open_service: Opener, build: Callable[[Service], Listener], bound: socket.socket, url: str, drain: float
) -> None:
    with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
        async with open_service() as (root, service):
            server = build(service)
            listener = trio.SocketListener(trio.socket.from_stdlib_socket(bound))
            root.start(ChildSpec("server", url, partial(server.run, listener), POLICY))
            print(url, flush=True)
            await anext(signals)
            server.draining = True
            with trio.move_on_after(drain):
                while not service.drain():
                    with trio.move_on_after(0.1):
                        await anext(signals)
                        break  # A second signal does not wait.
            await server.stop()


def run(argv: list[str]) -> int:
    parser = make_parser()
    end = argv.index("--") if "--" in argv else len(argv)
    own, rest = parser.parse_known_args(argv[:end])
    name = rest[0].lower() if rest else ""
    if name not in (*ENGINES, "agent"):
        parser.error(f"the first word must be {', '.join(ENGINES)} or agent.{suggestion(name, [*ENGINES, 'agent'])}")
    with flags.at_start(parser):
        options = flags.in_force(parser, own, engine="acp" if name == "agent" else name, command="serve")
    given = tokens.given_token(parser, options)
    opener, settings = _opener(name, rest[1:] + argv[end:], options)
    flags.start_logging(flags.log_level(parser))
    flags.start_trace(parser, settings, name)
    tls = _tls(parser, options)
    bound = _listen(parser, options)
    origins = frozenset(origin.strip().rstrip("/").lower() for origin in options.allow_origin)
    access = AccessPolicy(given or tokens.generated_token(parser), origins)
    if not given:
        print(f"{parser.prog}: the token is in {tokens.own_token_file()}", file=sys.stderr)
    host, port = bound.getsockname()[:2]
    url = f"{'wss' if tls else 'ws'}://{f'[{host}]' if ':' in host else host}:{port}{ACP_PATH}"
    adopt_orphans()
    stdio.allow_many_files()
    build = partial(Listener, access=access, tls=tls, grace=options.grace)
    try:
        trio.run(_serve, opener, build, bound, url, options.drain, clock=AwakeClock())
    except* ChildFailed as failed:
        parser.exit(1, f"{parser.prog}: {root_cause(failed)}\n")
    return 0

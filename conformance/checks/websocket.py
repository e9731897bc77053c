"""The WebSocket transport. It is still a proposal, so all of this lies beyond the spec."""

from acptree.conformance.check import BEYOND, check
from acptree.conformance.client.connection import AgentConnection
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.verdicts import Failed, expect, need
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.transport.websocket import Socket, dial

PROPOSAL = "https://agentclientprotocol.com/rfds/streamable-http-websocket-transport"


def _url(context: CheckContext) -> str:
    return need(context.environment.target.url, "needs --url")


def _socket(link: AgentConnection) -> Socket:
    assert isinstance(link.transport, Socket)
    return link.transport


async def _admitted(context: CheckContext, token: str | None, headers: dict[str, str]) -> bool:
    try:
        async with dial(_url(context), token, headers=headers, seconds=context.environment.target.timeout):
            return True
    except Failure:
        return False


@check("websocket.connection-id", PROPOSAL, v1=BEYOND, v2=BEYOND)
async def connection_id(context: CheckContext) -> None:
    """The upgrade response carries Acp-Connection-Id."""
    _url(context)
    headers = _socket(context.first).connection.handshake_headers
    expect(any(name.lower() == b"acp-connection-id" for name, _ in headers), "The header is missing.")


@check("websocket.binary-frames", PROPOSAL, v1=BEYOND, v2=BEYOND)
async def binary_frames(context: CheckContext) -> None:
    """A binary frame is ignored."""
    _url(context)
    async with context.connect() as link:
        await link.settle()
        link.abused = True
        sent = link.wire.add(True, b'{"jsonrpc":"2.0","id":"binary","method":"_acptree/ping","params":{}}')
        await _socket(link).connection.send_message(sent.raw)
        try:
            await link.settle()
        except Failed as failure:
            raise Failed(str(failure), sent) from None
        expect(not sent.answer, "A binary frame was answered.", sent, sent.answer)


@check("websocket.foreign-origin", PROPOSAL, v1=BEYOND, v2=BEYOND)
async def foreign_origin(context: CheckContext) -> None:
    """A server that needs no token turns away a foreign Origin, or any web page could drive the agent."""
    admitted = await _admitted(context, None, {"Origin": "https://elsewhere.example"})
    expect(not admitted, "A connection with a foreign Origin and no token was accepted.")


@check("websocket.wrong-token", PROPOSAL, v1=BEYOND, v2=BEYOND)
async def wrong_token(context: CheckContext) -> None:
    """A server that takes a token refuses a wrong one."""
    _url(context)
    need(context.environment.target.token, "no token was given")
    expect(not await _admitted(context, "not-the-token", {}), "A connection with a wrong token was accepted.")

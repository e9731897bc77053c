"""The WebSocket transport and `dial`."""

from functools import partial

import pytest
import trio_websocket

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.transport.websocket import MAX_FRAME_BYTES, Socket, dial
from tests.conformance.targets import free_port


async def echo(request):
    if (b"authorization", b"Bearer right") not in request.headers:
        await request.reject(401)
        return
    socket = Socket(await request.accept())
    while frames := await socket.receive():
        await socket.connection.send_message(b"binary")
        await socket.send(frames)


@pytest.fixture
async def url(nursery):
    serve = partial(trio_websocket.serve_websocket, echo, "127.0.0.1", 0, None, max_message_size=MAX_FRAME_BYTES)
    return f"ws://127.0.0.1:{(await nursery.start(serve)).port}/acp"


async def test_large_text_frames_pass_and_binary_ones_are_ignored(url):
    frame = "é".encode() * (1 << 20)
    async with dial(url, "right") as socket:
        await socket.send([frame])
        assert await socket.receive() == [frame]


async def test_the_blocks_own_error_comes_out_unwrapped(url):
    with pytest.raises(FileNotFoundError):
        async with dial(url, "right"):
            raise FileNotFoundError


async def test_a_refusal_and_a_closed_port_are_told_apart_without_the_urls_secrets(url):
    for address, kind in ((url, "refused"), (f"ws://127.0.0.1:{free_port()}/acp", "unreachable")):
        with pytest.raises(Failure) as caught:
            async with dial(f"{address}?key=hush", "wrong"):
                pass
        assert caught.value.kind == kind
        assert address in caught.value.message
        assert "hush" not in caught.value.message
        assert "refused" in caught.value.message

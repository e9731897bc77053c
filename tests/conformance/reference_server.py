"""The reference agent behind a WebSocket, one process per connection. Usage: reference_server.py PORT"""

import os
import subprocess
import sys
from pathlib import Path

import trio
import trio_websocket

from acptree.protocol.transport.lines import Lines
from acptree.protocol.transport.websocket import MAX_FRAME_BYTES, Socket

DEFECT = os.environ.get("DEFECT")
AGENT = [sys.executable, "-S", str(Path(__file__).with_name("reference"))]


async def serve(request):
    headers = dict(request.headers)
    token = headers.get(b"authorization")
    if not (token == b"Bearer right" or ("websocket.wrong-token" if token else "websocket.foreign-origin") == DEFECT):
        await request.reject(401)
        return
    id = [] if DEFECT == "websocket.connection-id" else [(b"Acp-Connection-Id", b"1")]
    socket = Socket(await request.accept(extra_headers=id))
    if DEFECT == "websocket.binary-frames":
        get_message = socket.connection.get_message

        async def as_text():
            message = await get_message()
            return message.decode() if isinstance(message, bytes) else message

        socket.connection.get_message = as_text
    agent = await trio.lowlevel.open_process(AGENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    pipes = Lines(agent.stdout, agent.stdin)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay, socket, pipes, nursery.cancel_scope)
        nursery.start_soon(relay, pipes, socket, nursery.cancel_scope)
    await agent.stdin.aclose()
    await agent.wait()


async def relay(source, sink, scope):
    try:
        while frames := await source.receive():
            await sink.send(frames)
    except trio.BrokenResourceError:
        pass
    scope.cancel()


async def main():
    async with trio.open_nursery() as nursery:
        port = int(sys.argv[1])
        nursery.start_soon(
            lambda: trio_websocket.serve_websocket(serve, "127.0.0.1", port, None, max_message_size=MAX_FRAME_BYTES)
        )
        await trio.to_thread.run_sync(sys.stdin.read)
        nursery.cancel_scope.cancel()


trio.run(main)

"""An MCP server on the official SDK. With a transport and a file as arguments, it writes its port there."""

import os
import socket
import sys
from pathlib import Path
from typing import Literal

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from pydantic import BaseModel

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c6360606060000000050001a5f645400000000049454e44ae426082"
)

server = MCPServer("sample", instructions="Prefer the sample tools.", log_level="CRITICAL")
arrivals = []


class Order(BaseModel):
    size: Literal["small", "large"]
    count: int


@server.tool()
def whoami(ctx: Context) -> str:
    request = ctx.request_context.request
    key = request.headers.get("x-key") if request else os.environ.get("KEY")
    return f"{os.getpid()} {(key or '').encode().hex()}"


@server.tool()
async def meet() -> str:
    """Returns only once two calls are in it at the same time."""
    arrivals.append(None)
    while len(arrivals) % 2:
        await anyio.sleep(0.01)
    return "met"


@server.tool()
async def hang(path: str, ctx: Context) -> str:
    with open(path, "a") as file:
        print(os.getpid(), file=file)
    await ctx.report_progress(1, 4, "Waiting")
    try:
        await anyio.sleep_forever()
    finally:
        Path(f"{path}.cancelled").touch()


@server.tool()
def picture():
    return ["A pixel.", Image(data=PIXEL, format="png")]


@server.tool()
async def order(ctx: Context) -> str:
    answer = await ctx.elicit("What will it be?", Order)
    return f"{answer.data.count} {answer.data.size}" if answer.action == "accept" else answer.action


@server.tool()
async def swap(ctx: Context) -> str:
    """Takes `picture` away and adds `fresh`, or the reverse."""
    if "fresh" in [tool.name for tool in await server.list_tools()]:
        server.remove_tool("fresh")
        server.add_tool(picture)
    else:
        server.remove_tool("picture")
        server.add_tool(lambda: "brand new", name="fresh")
    await ctx.session.send_tool_list_changed()
    return "swapped"


@server.resource("note://today")
def today() -> str:
    return "Buy milk."


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        listener = socket.create_server(("127.0.0.1", int(os.environ.get("PORT", 0))))
        app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
        Path(sys.argv[2]).write_text(f"{listener.getsockname()[1]}\n")
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])

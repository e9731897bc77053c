"""The kill campaign's MCP server, on the official SDK. It notes each call, and has a child that must end with it."""

import subprocess

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("slow", log_level="CRITICAL")


@server.tool()
async def work(key: str) -> str:
    with open("ran", "a") as effects:
        print(key, file=effects)
    await anyio.sleep(0.3)
    return "worked"


if __name__ == "__main__":
    null = subprocess.DEVNULL
    subprocess.Popen(["sleep", "900"], stdin=null, stdout=null, start_new_session=True)
    server.run()

"""Starting work in the host from a terminal, with no editor."""

from collections.abc import Sequence
from functools import partial

from acptree.actors.durable.client import by_prefix, connected, live_threads, reach
from acptree.actors.durable.entry import NoHost, enter
from acptree.cli.commands.stdio import HOST_COMMAND
from acptree.protocol.jsonrpc.errors import Failure
from acptree.supervision.blocking import off_loop


async def start_detached(
    engine: str,
    argv: Sequence[str],
    cwd: str,
    prompt: str,
    stored: str | None = None,
    title: str | None = None,
    model: str | None = None,
) -> str:
    """Open a durable thread of `acptree ENGINE *argv`, queue a prompt in it and return its id. Raises an RpcError."""
    try:
        connection = await off_loop(partial(enter, engine, argv, HOST_COMMAND))
    except NoHost as error:
        raise Failure("disconnected", str(error)) from None
    async with connected(connection) as adapter:
        await adapter.call("initialize", protocolVersion=1, clientCapabilities={"session": {"notices": {}}})
        if stored:
            await adapter.call("session/resume", sessionId=stored, cwd=cwd, mcpServers=[])
        thread_id: str = stored or (await adapter.call("session/new", cwd=cwd, mcpServers=[]))["sessionId"]
        if model:
            await adapter.call("session/set_model", sessionId=thread_id, modelId=model)
        if title:
            await adapter.call("session/set_title", sessionId=thread_id, title=title)
        if not (row := by_prefix(await live_threads(), thread_id)):
            raise Failure("disconnected", "The host has opened the thread, and cannot be reached to send the prompt.")
        async with reach(row) as thread:
            await thread.queue(prompt)
    return thread_id

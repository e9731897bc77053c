"""The three places in which a terminal finds a connection: this process, the host, and the holder of an open thread."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from acptree.cli.client.terminal import Terminal, View, terminal_on
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, NOT_FOUND, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Approval
from acptree.protocol.transport.lines import Lines, Transport
from acptree.protocol.transport.memory import memory_link
from acptree.supervision.blocking import off_loop

NOT_DURABLE = "this thread is not durable, so the prompt is dropped if the editor or run that holds it ends first."


@asynccontextmanager
async def in_this_process(
    serve: Callable[[Transport], object], view: View, approval: Approval | None
) -> AsyncIterator[Terminal]:
    """A terminal of the connection that `serve` starts on the other end of a link in memory."""
    with memory_link() as (ours, theirs):
        serve(theirs)
        async with terminal_on(ours, view, approval) as terminal:
            yield terminal


@asynccontextmanager
async def in_the_host(engine: str, argv: Sequence[str], view: View, approval: Approval) -> AsyncIterator[Terminal]:
    """A terminal that has entered the host as `acptree ENGINE *argv --durable` would."""
    from acptree.actors.durable.entry import NoHost, enter  # A run in this process does not wait for these.
    from acptree.cli.commands.stdio import HOST_COMMAND

    try:
        connection = await off_loop(enter, engine, argv, HOST_COMMAND)
    except NoHost as error:
        raise Failure("disconnected", str(error)) from None
    async with (
        trio.SocketStream(trio.socket.from_stdlib_socket(connection)) as stream,
        terminal_on(Lines(stream, stream), view, approval) as terminal,
    ):
        yield terminal


@asynccontextmanager
async def as_guest(row: Json, view: View, approval: Approval = Approval.ASK) -> AsyncIterator[Terminal]:
    """A terminal for the thread in one row of `live_threads`."""
    from acptree.actors.durable.listing import adapter_of, connected  # likewise

    async with AsyncExitStack() as stack:
        try:
            transport = await stack.enter_async_context(connected(row["socket"]))
            terminal = await stack.enter_async_context(terminal_on(transport, view, approval))
        except OSError:
            raise Failure("disconnected", f"The acptree that held {row['id']} has ended.", code=NOT_FOUND) from None
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            raise Failure(
                "otherVersion",
                f"Thread {row['id']} is held by another version of acptree, which this one can list but not steer. "
                f"Open the thread in your editor, or end process {adapter_of(row['socket'])} with all its threads, "
                "which can then be loaded again.",
            ) from None
        terminal.thread_id = row["id"]
        yield terminal

"""The requests that an ACP agent makes of its client, other than questions: they go to the editor, or to the disk."""

import math
from contextlib import suppress
from typing import Any

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.session import Session
from acptree.supervision.process.spawn import Launch

FILE_SECONDS = 30  # for which a durable thread waits for its editor to read or write a file


async def pass_to_editor(session: Session, launch: Launch, method: str, params: Any) -> Any:
    controller = session.controller
    is_of_a_file = method.startswith("fs/")
    if controller:
        seconds = FILE_SECONDS if is_of_a_file and session.is_durable else math.inf
        with suppress(Disconnected), trio.move_on_after(seconds) as waiting:
            return await controller.peer.request(method, params)
        # The editor may yet save the text, and that would undo whatever had been written to the disk meanwhile.
        if waiting.cancelled_caught and method != "fs/read_text_file":
            raise Failure("editor", f"The editor did not confirm the write in {FILE_SECONDS} s.")
    if not is_of_a_file:
        raise Disconnected
    from acptree.runtimes.acp.local_services import LocalServices

    # The editor has gone or stalled, and its buffers with it.
    return await LocalServices(session.actor, launch).services().request(method, params)

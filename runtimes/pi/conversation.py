"""Going back in a thread of pi, and copying it. pi's file is a tree, so going back loses nothing."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime

import attrs

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.interface.files import StoredPrompt
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.content import as_typed, text_in
from acptree.runtimes.pi_rpc.entries import ancestry, by_id
from acptree.runtimes.pi_rpc.hook import Hook
from acptree.runtimes.pi_rpc.tools import READERS
from acptree.state.notes import Note
from acptree.supervision.blocking import off_loop


@attrs.frozen
class PiConversation:
    """The `Conversation` of a thread of pi. `note` first brings the process and its file into step."""

    note: Callable[[], Awaitable[Note]]
    hook: Callable[[], Hook]

    async def prompts(self) -> list[StoredPrompt]:
        note = await self.note()
        return await off_loop(_prompts, session_files.current_branch(note.file, b'"user"', b'"toolCall"'))

    async def place(self) -> str:
        return str((await self.note()).leaf)

    async def go_to(self, place: str) -> None:
        await self.hook().rewind(place)
        note = await self.note()
        newest = await off_loop(session_files.last_entry, note.file) or {}
        if newest.get("data") != {"place": place}:
            raise Failure("rpcFailed", "pi did not move in its tree. An extension may have refused that.")

    async def copy(self, title: str) -> str:
        file = (await self.note()).file
        thread_id, path = await off_loop(lambda: session_files.copy(file, session_files.current_branch(file)))
        await off_loop(session_files.append_name, path, title)
        return thread_id


def _prompts(entries: Iterable[Json]) -> list[StoredPrompt]:
    prompts: list[StoredPrompt] = []
    for entry in entries:
        match entry:
            case {"id": str(key), "timestamp": str(time), "message": {"role": "user"} as message}:
                typed = as_typed(text_in(message)).partition("\n\n[")[0]  # Our remarks follow it in brackets.
                with suppress(ValueError):
                    prompts.append(StoredPrompt(key, datetime.fromisoformat(time).timestamp(), title_from(typed)))
            case {"message": {"role": "assistant", "content": list(blocks)}} if prompts and any(
                map(_may_write, blocks)
            ):
                prompts[-1] = prompts[-1]._replace(acted=True)
    return prompts


def _may_write(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "toolCall" and block.get("name") not in READERS


def before_cursor(file: str, cursor: str) -> list[Json] | None:
    """Return the entries that lead to a prompt, on whichever branch it is.

    `cursor` is the id that it was shown with.
    """
    tree = by_id(list(session_files.entries(file)))
    for key, entry in tree.items():
        match entry:
            case {"message": {"role": "user", "timestamp": time}} if cursor == f"user-{time}":
                return ancestry(dict(tree), key)[:-1]
    return None

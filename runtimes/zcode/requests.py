"""The params of what we ask of the engine. It refuses unknown keys and nulls, so they are spelled out here."""

import time
import uuid
from typing import NamedTuple
from urllib.parse import unquote

from acptree.protocol.events import Block, Image, Resource
from acptree.protocol.identity import NAME
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface import prompt_text
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode.servers import Servers

# These tools need a scheduler, which only ZCode Desktop has.
_SCHEDULING_TOOLS = ("CronCreate", "CronList", "CronUpdate", "CronDelete", "CronPauseSelf")
_GOAL_ACTIONS = ("show", "pause", "resume", "clear")


class Input(NamedTuple):
    """A prompt as a request. If it is `stored`, the engine keeps the session from then on."""

    method: str
    params: Json
    stored: bool = True
    attached: bool = False


def opening(workspace: Workspace, servers: Servers) -> Json:
    """Return what is fixed when a session is created or resumed, and must be given each time."""
    return {
        "mcpServers": servers.to_json(),
        "toolDenylist": _SCHEDULING_TOOLS,
        "additionalDirectories": workspace.extra_directories or None,
    }


def slash_command(turn: Turn) -> tuple[str, str]:
    """Return a prompt's command.

    Unlike in `Turn.command`, a plan or a goal can be about files, which editors send as blocks of their own.
    """
    found = turn.typed
    if found and (turn.command or found.name in ("plan", "goal")):
        return found.name, found.argument
    return "", ""


def input_for(turn: Turn) -> Input:
    """Return the request for a prompt. The engine expands its other slash commands itself, when they come as text."""
    words = _words(turn.content)
    match slash_command(turn):
        case "compact", instructions:
            return Input("session/compact", {"instructions": instructions or None}, stored=False)
        case "goal", _ if any(map(_attachment, turn.content)):
            raise invalid_params("A goal cannot have an image, a PDF or a video. Send that in a prompt first.")
        case "goal", argument if (argument.lower() or "show") in _GOAL_ACTIONS:
            return Input("session/goal", {"action": argument.lower() or "show"}, stored=False)
        case "goal", _:
            objective = words.removeprefix("/goal").strip().removeprefix("replace ")
            return Input("session/goal", {"action": "set", "objective": objective})
        case "plan", _:
            return _send(words.removeprefix("/plan").strip(), turn.content)
    return _send(words, turn.content)


def command(kind: str, **payload: str) -> Json:
    """Return the params of `v4/command`, whose id also names the input that it carries."""
    issued = {"commandId": str(uuid.uuid4()), "clientId": NAME, "issuedAt": int(time.time() * 1000)}
    return {**issued, "type": kind, "payload": payload}


def _words(content: tuple[Block, ...]) -> str:
    """Return the text of a prompt.

    The engine expands a command only at the very start, so what an editor put before one goes after it.
    """
    words = prompt_text.prompt_text(content)
    found = prompt_text.slash_command(content)
    if found is None:
        return words
    if words.lstrip().startswith(f"/{found.name}"):
        return words.lstrip()
    return f"/{found.name} {found.argument}\n\n{prompt_text.prompt_text(found.attached)}"


def _send(words: str, content: tuple[Block, ...]) -> Input:
    attachments = list(filter(None, map(_attachment, content)))
    return Input("session/send", {"content": words, "attachments": attachments or None}, attached=bool(attachments))


def _attachment(block: Block) -> Json | None:
    match block:
        case Image(data, mime_type):
            return {"kind": "image", "mimeType": mime_type, "dataBase64": data}
        case Resource(uri, str(mime_type), None, blob):
            kind = "pdf" if mime_type == "application/pdf" else mime_type.partition("/")[0]
            # The engine drops other kinds without a word. The text names them all.
            if kind in ("image", "pdf", "video"):
                name = unquote(uri.rpartition("/")[2]) or "attachment"
                return {"kind": kind, "filename": name, "mimeType": mime_type, "dataBase64": blob}
    return None

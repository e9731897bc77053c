"""Extensions' dialogs as forms."""

import math

import trio

from acptree.protocol.events import Choice
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Field, FieldKind, Form
from acptree.protocol.text import without_escapes
from acptree.runtimes.interface.session import Session

# The last is Atomic's.
METHODS = ("select", "confirm", "input", "editor", "questionnaire")
CANCELLED: Json = {"cancelled": True}
LONGEST_MILLISECONDS = 2**53


def form_for(request: Json) -> Form | None:
    def text(key: str) -> str | None:
        return without_escapes(request[key]) if isinstance(request.get(key), str) else None

    match request:
        case {"method": "select", "options": [_, *_] as options}:
            choices = tuple(Choice(option, without_escapes(option)) for option in dict.fromkeys(map(str, options)))
            field = Field("value", "Choice", choices=choices)
        case {"method": "confirm"}:
            field = Field("value", "Confirm", FieldKind.YES_NO)
        case {"method": "input"}:
            field = Field("value", "Answer", description=text("placeholder"))
        case {"method": "editor"}:
            field = Field("value", "Text", default=text("prefill"))
        case _:
            return None
    return Form("\n\n".join(filter(None, (text("title"), text("message")))) or "The agent has a question.", (field,))


async def answer(session: Session, request: Json) -> Json:
    """Put a dialog to the user, and return the fields of the response.

    pi says nothing when a dialog's time is up, so we keep the time too.
    """
    form = form_for(request)
    timeout = request.get("timeout")
    is_timed = isinstance(timeout, int | float) and 0 < timeout < LONGEST_MILLISECONDS
    with trio.move_on_after(request["timeout"] / 1000 if is_timed else math.inf):
        answers = await session.fill(form) if form else None
        if answers:
            return {"confirmed" if request["method"] == "confirm" else "value": answers["value"]}
    return CANCELLED

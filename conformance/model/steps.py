"""What a script can make the model do. One reply is a series of these steps, sent in order."""

import math
import threading
import uuid
from typing import Any, Literal

import attrs


@attrs.frozen
class Text:
    """One delta of the answer."""

    text: str


@attrs.frozen
class Thought:
    """One delta of reasoning."""

    text: str


@attrs.frozen
class Call:
    """A tool call. Several in one reply are parallel calls of one message."""

    name: str
    arguments: dict[str, Any] = attrs.Factory(dict)
    id: str = attrs.Factory(lambda: f"call_{uuid.uuid4().hex[:12]}")


@attrs.frozen
class Pause:
    """A silence until `seconds` have passed or `until` is set. `Pause()` lasts until the client hangs up."""

    seconds: float = math.inf
    until: threading.Event | None = None


@attrs.frozen
class Fail:
    """An HTTP error or, if the reply has begun, the API's error event."""

    status: int = 500
    message: str = "scripted failure"


@attrs.frozen
class Drop:
    """A cut of the connection, which leaves the reply unfinished."""


@attrs.frozen
class Finish:
    """The end of the reply, which is implied when the steps run out.

    After a tool call, the reason `stop` is sent as the API's "tool use".
    """

    reason: Literal["stop", "length", "content_filter"] = "stop"
    input_tokens: int = 100
    output_tokens: int = 10


Step = Text | Thought | Call | Pause | Fail | Drop | Finish

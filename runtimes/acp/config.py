"""What the threads of one ACP agent share."""

from collections.abc import Callable

from attrs import frozen

from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.acp.sign_in import SignIn
from acptree.runtimes.acp.thread_notes import ThreadNotes
from acptree.runtimes.interface.gate import Gate
from acptree.state.claims import Claim
from acptree.supervision.process.spawn import Launch


@frozen(kw_only=True)
class Guarding:
    """How the user wants an agent's calls to be decided."""

    asking_mode: str | None = None  # the user's word for it goes before any levers
    mode: str | None = None  # the agent's own mode to start in, where no guard needs another
    levers: Callable[[], Levers] | None = None  # if the agent is known by its name, and not by its command line
    gate: Gate | None = None  # a delegate's, which is that of its caller
    budget: float | None = None  # a delegate's, which is what its caller has left


@frozen
class AgentConfig:
    title: str
    launch: Launch
    sign_in: SignIn
    # `claim` takes the right to write a thread. A delegate's threads have no claim and no history, so both are None.
    claim: Callable[[str], Claim] | None
    notes: ThreadNotes | None
    guarding: Guarding

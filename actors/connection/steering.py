"""`_session/steering`: one message for the turn under way. It is a prompt like any other, with other answers."""

from acptree.actors.connection.subscription import Subscription
from acptree.actors.session.messages import Prompt, Steering
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.peer import Request

METHOD = "_session/steering"


def steering_prompt(request: Request, subscription: Subscription, content: tuple[ev.Block, ...]) -> Prompt:
    own_turn = False

    def answer(outcome: str) -> None:
        request.respond({"outcome": outcome})

    def finished(outcome: ev.Outcome) -> None:
        if not isinstance(outcome, Failure):
            answer("failed")
        elif outcome.kind == "promptRequired":
            answer(outcome.kind)
        elif not request.answered and outcome.data.get("delivered"):
            subscription.fail(request, outcome)  # "failed" would invite the editor to send it again.
        elif not request.answered or (own_turn and subscription.client.version == 1):
            # No response is left that could say why.
            subscription.show(ev.Notice(outcome.message, ev.Severity.ERROR))
            answer("failed")

    def accepted(_: str) -> None:
        nonlocal own_turn
        own_turn = not request.answered
        answer("startedNewTurn")

    match request.params:
        case {"_meta": {"steering": {"idleBehavior": "promptRequired"}}}:
            may_begin = False
        case _:
            may_begin = True
    return Prompt(subscription, content, accepted, finished, steering=Steering(may_begin, lambda: answer("injected")))

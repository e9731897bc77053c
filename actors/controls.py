"""The requests that change a thread's settings."""

from acptree.actors import commands
from acptree.actors.hosting import Hosting
from acptree.actors.states import State
from acptree.protocol.errors import invalid_params
from acptree.protocol.events import Option, Title
from acptree.protocol.framing import Json


async def set_option(host: Hosting, option: Option | None, name: str, typed: str) -> None:
    if option is None:
        raise invalid_params(f"This thread has no option {name!r:.200}.")
    if not commands.offers(option, typed) and host.turns.state in (State.IDLE, State.WORKING):
        await host.engine.refresh_options()
        option = host.option(option.id) or option
    value = commands.resolve(option, typed)
    # JetBrains sets every option again before each prompt, which must not keep /restart from a thread that is down.
    if value != option.value:
        await (await host.running()).set_option(option.id, value)


async def set_category(categories: tuple[str, ...], value: str, host: Hosting) -> Json:
    """Set the first option, in the order of `categories`, that offers `value`."""
    options = [each for kind in categories for each in host.outlet.transcript.options.options if each.category == kind]
    offering = [option for option in options if any(choice.value == value for choice in option.choices)]
    await set_option(host, next(iter(offering + options), None), categories[0], value)
    return {}


async def set_title(title: str, host: Hosting) -> Json:
    if host.turns.state in (State.DOWN, State.ASLEEP) and host.engine.store_title(title):
        host.outlet.emit(Title(title))
    else:
        await (await host.running()).set_title(title)
    return {"title": title}

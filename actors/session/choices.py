"""Finding which of an option's choices a person or an editor means."""

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import invalid_params

MOST_LISTED = 20


def word(choice: ev.Choice) -> str:
    """Return the word that a person types for a choice."""
    return choice.alias or choice.value


def matching(option: ev.Option, typed: str) -> list[ev.Choice]:
    """Return the choice with exactly this value, or else those with this name or bare model id, in any letter case."""
    exact = [choice for choice in option.choices if choice.value == typed]
    if exact:
        return exact[:1]
    wanted = typed.strip().casefold()
    return [choice for choice in option.choices if wanted in _spellings(choice)]


def _spellings(choice: ev.Choice) -> set[str]:
    bare_model_id = word(choice).partition("/")[2]
    spellings = (choice.value, choice.name, word(choice), bare_model_id)
    return {each.casefold() for each in spellings if each}


def resolve(option: ev.Option, typed: str) -> ev.Choice:
    """Return the one choice that matches, or raise an error that lists the candidates."""
    matches = matching(option, typed)
    if len(matches) == 1:
        return matches[0]
    offered = [word(choice) for choice in matches or option.choices]
    if len(offered) > MOST_LISTED:
        offered[MOST_LISTED:] = ["…"]
    problem = "ambiguous" if matches else "not a choice"
    raise invalid_params(f"{typed!r:.200} is {problem} for {option.name}. Choose from: {', '.join(offered)}")

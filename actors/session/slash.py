"""The slash commands that the session runs itself, whatever the engine."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.text import fenced
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.files import Conversation
from acptree.runtimes.interface.turn import Turn

SetOption = Callable[[str, str], Awaitable[None]]

# Takes a command's argument, and returns its answer.
Action = Callable[[str], Awaitable[str]]

RESTART = ev.Command("restart", "Start the agent again on this thread, keeping its history")

FORK = ev.Command("fork", "Copy this conversation into a new thread", "name")

# For editors without pickers: each command by the category of the option that it sets.
PICKERS = {
    "model": ev.Command("model", "Show or choose the model", "model"),
    "thought_level": ev.Command("thinking", "Show or choose the thinking level", "level"),
    "mode": ev.Command("mode", "Show or choose the permission mode", "mode"),
}


def _menu(engines: ev.Commands, options: ev.Options, further: list[ev.Command]) -> ev.Commands:
    ours = [*further, RESTART, *(PICKERS[option.category] for option in options.options if option.category in PICKERS)]
    theirs: dict[str, ev.Command] = {}
    for command in engines.commands:
        # Nobody could type a name with a space in it, and of two with one name it is the first that runs.
        if command.name.split() == [command.name] and all(command.name != own.name for own in ours):
            theirs.setdefault(command.name, command)
    return ev.Commands((*theirs.values(), *ours))


def _picker_for(name: str, options: ev.Options) -> ev.Option | None:
    return next(
        (each for each in options.options if each.category in PICKERS and PICKERS[each.category].name == name), None
    )


def resolve(option: ev.Option, typed: str) -> str:
    """The value that a person or an editor means: exact, or else a name or a bare model id, in any letter case."""
    if any(choice.value == typed for choice in option.choices):
        return typed
    wanted = typed.strip().casefold()
    matches = [
        choice
        for choice in option.choices
        for word in [_word(choice).casefold()]
        if wanted in (choice.value.casefold(), choice.name.casefold(), word, word.partition("/")[2] or None)
    ]
    if len(matches) == 1:
        return matches[0].value
    offered = [_word(choice) for choice in matches or option.choices]
    listed = ", ".join(offered[:20]) + (", …" if len(offered) > 20 else "")
    raise invalid_params(
        f"{typed!r:.200} is {'ambiguous' if matches else 'not a choice'} for {option.name}. Choose from: {listed}"
    )


def offers(option: ev.Option, typed: str) -> bool:
    try:
        resolve(option, typed)
    except Failure:
        return False
    return True


def restarts(turn: Turn) -> bool:
    return turn.command is not None and turn.command[0] == RESTART.name


class SlashCommands:
    """`further` are those of ours that give way to a command of the engine's or the user's with the same name."""

    def __init__(
        self,
        title: str,
        engine: Callable[[], Engine],
        set_option: SetOption,
        subscribers: Subscribers,
        further: Mapping[ev.Command, Action],
    ) -> None:
        self.engines = ev.Commands(())
        self._title, self._engine, self._set_option = title, engine, set_option
        self._subscribers, self._further = subscribers, further

    def _untaken(self) -> dict[ev.Command, Action]:
        taken, conversation = {command.name for command in self.engines.commands}, self._engine().conversation
        ours = dict(self._further)
        if conversation:
            ours[FORK] = partial(_fork, conversation)
        return {command: action for command, action in ours.items() if command.name not in taken}

    def show_menu(self) -> None:
        self._subscribers.emit(_menu(self.engines, self._subscribers.snapshot.options, list(self._untaken())))

    async def run(self, turn: Turn) -> bool:
        """Run the prompt if it is one of these commands. The machine has already seen to a restart."""
        typed = turn.command_with_mentions
        if typed is None:
            return False
        (name, argument), snapshot = typed, self._subscribers.snapshot
        found = {command.name: action for command, action in self._untaken().items()}
        # A mention can name the file for an undo. For /fork it would be a title that nobody meant.
        if (action := found.get(name)) and (turn.command or name != FORK.name):
            self._accept(turn)  # first, since it may show cards and ask questions
            text = await action(argument)
        elif turn.command is None:
            return False
        elif option := _picker_for(name, snapshot.options):
            await self._engine().refresh_options()
            text = await _run_picker(self._set_option, snapshot.option(option.id) or option, argument)
            self._accept(turn)
        elif restarts(turn):
            text = f"{self._title} was started again."
            self._accept(turn)
        else:
            return False
        self._subscribers.emit(ev.reply(text))
        return True

    def _accept(self, turn: Turn) -> None:
        turn.accept(None)
        for notice in turn.left_behind():
            self._subscribers.emit(notice)


async def _fork(conversation: Conversation, name: str) -> str:
    if not (prompts := await conversation.prompts()):
        return "There is nothing to fork yet."
    title = " ".join(name.split()) or f"Fork of: {prompts[0].title}"
    copy = await conversation.copy(title)
    return f"The conversation so far is now also thread `{copy}`. Your editor's history has it as:\n\n{fenced(title)}"


async def _run_picker(set_option: SetOption, option: ev.Option, argument: str) -> str:
    if not argument:
        rows = (f"- `{_word(each)}`{' (current)' * (each.value == option.value)}" for each in option.choices)
        return f"{option.name}:\n\n" + "\n".join(rows)
    value = resolve(option, argument)
    await set_option(option.id, value)
    return f"Set {option.name} to `{next(_word(each) for each in option.choices if each.value == value)}`."


def _word(choice: ev.Choice) -> str:
    return choice.alias or choice.value

"""The search for each engine, as the settings file steers it."""

from functools import partial

from acptree.cli import flags
from acptree.runtimes import registry
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import Given
from acptree.runtimes.interface.spec import Finder, Found, Place


def finders() -> dict[str, Finder]:
    """Return the engines' finders, by name. What the file says fills in what a flag or a variable leaves open."""
    found = registry.finders()
    return {name: finder._replace(find=partial(_find, name, finder)) for name, finder in found.items()}


def file_settings(engine: str) -> dict[str, list[Given]]:
    """Return by key what the strongest table that has it says, outside any project."""
    tables = flags.settings_tables()
    return {
        key: given for table in (tables.in_force(engine, None, None) if tables else ()) for key, given in table.items()
    }


def _find(name: str, finder: Finder, machine: Machine, choice: Place) -> Found:
    in_file = {f"--{key}": given[-1] for key, given in file_settings(name).items() if given}
    program, node = (
        None if chosen or machine.setting(variable) else in_file.get(flag or "")
        for chosen, flag, variable in zip(choice, finder.flags, finder.variables, strict=True)
    )
    choice = Place(program.value if program else choice.program, node.value if node else choice.node)
    found = finder.find(machine, choice)
    return found._replace(why=f"{program.place}, names it") if program and program.value else found

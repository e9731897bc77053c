"""What the engines that npm installs share on the command line. Standard library only."""

from acptree.runtimes.discovery.node import Machine, show_version
from acptree.runtimes.discovery.npm import Package, find_program
from acptree.runtimes.interface.settings import AT_START, SettingsParser, name_in_use
from acptree.runtimes.interface.spec import Found, Place


def add_place_flags(parser: SettingsParser, package: Package) -> None:
    title = package.title
    about = f"the {title} to run (default: the one on PATH, or where it is usually installed)"
    parser.setting("command", about, str, "PATH", not_per_project=AT_START, names_an_engine=True)
    about = "the Node to run it with (default: the first that is new enough)"
    parser.setting("node", about, str, "PATH", not_per_project=AT_START)


def place_variables(package: Package) -> Place:
    return Place(package.variable, package.variable.replace("_COMMAND", "_NODE"))


def find_install(package: Package, machine: Machine, choice: Place) -> Found:
    command = choice.program or machine.setting(package.variable) or None
    program = find_program(
        package, machine, command, choice.node or machine.setting(place_variables(package).node) or None
    )
    place = Place(program.path, program.node and program.node.path)
    why = {"chosen": f"{name_in_use(package.variable, machine.env)} names it", "PATH": "it is first on PATH"}
    runtime = program.node and f"Node {show_version(program.node.version)}, {program.node.path} ({program.node.source})"
    return Found(place, why.get(program.source, "it is where installers put it"), program.version, runtime)

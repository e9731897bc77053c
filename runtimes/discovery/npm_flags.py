"""What the engines that npm installs share on the command line. Standard library only."""

from acptree.runtimes.discovery.node import Machine, show_version
from acptree.runtimes.discovery.npm import Package, find_program
from acptree.runtimes.interface.settings import SettingsParser
from acptree.runtimes.interface.spec import Found, Place


def add_place_flags(parser: SettingsParser, package: Package) -> None:
    title = package.title
    parser.add_argument(
        "--command",
        metavar="PATH",
        default=parser.variable(package.variable, str, None),
        help=f"the {title} to run (default: {package.variable}, or PATH, or where it is usually installed)",
    )
    parser.add_argument(
        "--node", metavar="PATH", help="the Node to run it with (default: the first that is new enough)"
    )


def find_install(package: Package, machine: Machine, choice: Place) -> Found:
    command = choice.program or machine.setting(package.variable) or None
    program = find_program(package, machine, command, choice.node)
    place = Place(program.path, program.node and program.node.path)
    why = {"chosen": f"{package.variable} names it", "PATH": "it is first on PATH"}
    runtime = program.node and f"Node {show_version(program.node.version)}, {program.node.path} ({program.node.source})"
    return Found(place, why.get(program.source, "it is where installers put it"), program.version, runtime)

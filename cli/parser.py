"""How every command reads its arguments, and how it says that one is wrong."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from acptree.protocol.identity import NAME
from acptree.runtimes.interface.settings import BadSetting, SettingsParser, suggestion


class Parser(SettingsParser):
    def __init__(
        self,
        command: str,
        description: str,
        example: str,
        usage: str | None = None,
        refuse: Callable[[str], int] | None = None,
    ) -> None:
        self._refuse = refuse
        super().__init__(
            prog=f"{NAME} {command}",
            usage=usage and f"%(prog)s {usage}",
            description=description,
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        if self._refuse:
            sys.exit(self._refuse(message))
        self.exit(2, f"{self.prog}: {message}\n`{self.prog} --help` describes the options.\n")

    @property
    def actions(self) -> list[argparse.Action]:
        return self._actions

    def adopt(self, action: argparse.Action, group: str, description: str | None = None) -> None:
        """Show another parser's flag as one of ours."""
        self.group(group, description)._add_action(action)

    def parse(self, argv: list[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            self.error(f"{flag} is not an option.{suggestion(flag, self.flags)}")
        return options

    def parse_with_rest(self, argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """The options, and the untouched words after the first `--`."""
        end = argv.index("--") if "--" in argv else len(argv)
        return self.parse(argv[:end]), argv[end + 1 :]


def split_command(what: str, line: str) -> list[str]:
    """The words of a command line that is run without a shell. Raises BadSetting."""
    import shlex

    try:
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)
    except ValueError as error:
        raise BadSetting(f"{what} is not a command line: {error}.") from None
    if not words:
        raise BadSetting(f"{what} is empty.")
    return words


def own_command() -> tuple[str, ...]:
    """A command line that runs this same acptree, whatever PATH holds."""
    return (sys.executable, "-P", "-m", "acptree.cli")

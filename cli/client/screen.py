"""The terminal, for the commands that people read."""

import os
import sys
from typing import Literal

from rich.console import Console


def console() -> Console:
    """Colour only on a terminal and never under NO_COLOR. Text is never taken for markup."""
    terminal = sys.stdout.isatty()
    colours: Literal["auto"] | None = "auto" if terminal and not os.environ.get("NO_COLOR") else None
    width = None if terminal else 200
    return Console(
        markup=False, emoji=False, highlight=False, force_terminal=terminal, color_system=colours, width=width
    )

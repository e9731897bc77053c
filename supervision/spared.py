"""Programs that come to hold the user's own work, and so outlive the thread that started them."""

import os

TERMINALS = {"tmux", "screen", "zellij"}
KEY_AGENTS = {"ssh-agent", "gpg-agent"}
EDITORS = {"zed", "zed-editor", "code", "code-insiders", "codium", "cursor", "sublime_text", "gvim", "kate", "gedit"}
BROWSERS = {"firefox", "firefox-bin", "firefox-esr", "chrome", "chromium", "google chrome", "brave", "msedge", "safari"}

SPARED = frozenset(TERMINALS | KEY_AGENTS | EDITORS | BROWSERS)

# A browser with one of these is driven by a program, not by the user.
AUTOMATION = ("headless", "remote-debugging", "enable-automation", "marionette", "juggler")


def is_spared(name: str, arguments: list[str], keep: frozenset[str]) -> bool:
    """Whether a process is on the list `keep`, whose names are in lower case."""
    # tmux renames itself "tmux: server". Linux cuts names at 15 characters, which psutil restores.
    name = name.partition(":")[0].lower()
    if name not in keep:
        return False
    # Chromium rewrites its arguments into one string.
    flags = [word.lstrip("-") for word in " ".join(arguments).split() if word.startswith("-")]
    return not (name in BROWSERS and any(flag.startswith(AUTOMATION) for flag in flags))


def is_kept_database(name: str, arguments: list[str], cwd: str, keep: frozenset[str]) -> bool:
    """Whether a process is a Postgres whose data lies in one of the absolute folders in `keep`."""
    if name != "postgres":
        return False
    given = [word[2:] or after for word, after in zip(arguments, [*arguments[1:], ""], strict=True) if word[:2] == "-D"]
    places = [os.path.realpath(place) + "/" for place in (cwd, *given) if os.path.isabs(place)]
    folders = tuple(os.path.join(os.path.realpath(entry), "") for entry in keep if os.path.isabs(entry))
    return any(place.startswith(folders) for place in places)

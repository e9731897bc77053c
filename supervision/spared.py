"""Programs that come to hold the user's own work, and so outlive the thread that started them."""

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

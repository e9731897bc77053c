"""Where coding agents keep their own threads, keys and locks, which no undo may touch."""

from acptree.runtimes.discovery.node import Machine

_DEFAULTS = (
    "~/.pi/agent",
    "~/.atomic/agent",
    "~/.zcode",
    "~/.zcode-bridge",
    "~/.claude",
    "~/.claude.json",
    "~/.codex",
    "~/.gemini",
    "~/.local/share/opencode",
)
_VARIABLES = (
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "ATOMIC_CODING_AGENT_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
)


def engine_folders(machine: Machine) -> list[str]:
    return [machine.expand(folder) for folder in (*_DEFAULTS, *map(machine.setting, _VARIABLES)) if folder]

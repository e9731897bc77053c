"""What the user is told when our extension could not patch the engine."""

from acptree.runtimes.pi_rpc.messages import Patch

# For each patch: what could not be reached, and what that costs.
_LOSSES = {
    Patch.LOCKS: ("the file locks", "If it is killed, it may leave a lock that delays its next start by up to 30 s."),
    Patch.DISK: (
        "the file access",
        "An extension's own read, edit and write work on the disk, without unsaved text or the editor's review.",
    ),
    Patch.SPAWN: ("the start of commands", "They cannot be put into the sandbox, so each is refused."),
    Patch.SESSION: (
        "the session",
        "This thread does not sleep when it is idle, and a reload may drop a broken extension without a word. "
        "Its shell is unknown, so allow rules cover no command.",
    ),
    Patch.DIALOGS: ("the dialogs", "During a tool call, your extensions may be told of a dialog that nobody sees."),
    Patch.EXIT: ("the dialogs at its exit", "An exit hook that asks a question ends there."),
    Patch.TOOLS: (
        "the file tools",
        "They work on the disk. The model does not see unsaved text, and the editor does not offer edits for review.",
    ),
    Patch.HOOKS: ("the hooks", "/undo may miss what your extensions change, as when one formats an edited file."),
    Patch.STEPS: ("the extensions' prompts", "A turn may end before the next step that an extension adds."),
    Patch.GATE: (
        "the tool calls",
        "A call that an extension changes after its approval is blocked, and subagents cannot be made to ask.",
    ),
    Patch.REWIND: ("the tree events", "An extension with an undo of its own may also act on /undo."),
    Patch.CHOICES: ("the session's entries", "After /undo, a load may have an earlier model and thinking level."),
    Patch.DEFAULTS: ("the settings", "A model or thinking level that you choose may become your global default."),
    Patch.ABORT: ("the abort", "A cancel may not stop /run or /parallel."),
    Patch.SUBAGENTS: ("the subagents", "What subagents and workflow stages do is not shown."),
    Patch.OVERLAYS: ("the overlays", "A command that needs the terminal may wait until you cancel it."),
}


def explain(patch: Patch, title: str) -> str:
    part, cost = _LOSSES[patch]
    return f"acptree cannot reach {part} of this {title}.\n{cost}"

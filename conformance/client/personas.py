"""The clients that the suite poses as: what each says of itself in `initialize`."""

import attrs

from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.framing import Json

FILES = {"readTextFile": True, "writeTextFile": True}
FORMS: Json = {"form": {}, "url": {}}


@attrs.frozen
class Editor:
    name: str
    version: str
    v1: Json
    v2: Json = attrs.Factory(dict)

    def hello(self, version: int) -> Json:
        info = {"name": self.name, "version": self.version}
        if version == 1:
            return {"protocolVersion": 1, "clientInfo": info, "clientCapabilities": self.v1}
        return {"protocolVersion": version, "info": info, "capabilities": self.v2}


# Opts in to everything, as Zed does, except `terminal`: the suite runs no command on an agent's say-so.
ZED = Editor(
    "zed",
    "1.0.0",
    {
        "fs": FILES,
        "auth": {"terminal": True},
        "elicitation": FORMS,
        "session": {"configOptions": {"boolean": {}}, "compaction": {}, "notices": {}},
        "subagents": {},
        "plan": {},
        "_meta": {"terminal_output": True, "terminal-auth": True},
    },
    {"auth": {"terminal": {}}, "elicitation": FORMS},
)

# Opts in to nothing. An empty `elicitation` enables neither mode, and null means absent.
BARE = Editor(NAME, VERSION, {"elicitation": {}, "plan": None}, {"elicitation": {}})

WITH_TERMINALS = Editor(NAME, VERSION, {"fs": FILES, "terminal": True, "subagents": {}})
JETBRAINS = Editor("JetBrains.WebStorm", "2026.1.2", {"fs": FILES, "terminal": False, "_meta": {"terminal-auth": True}})
NEOVIM = Editor("CodeCompanion.nvim", "1.0.0", {"fs": FILES})
REGISTRY = Editor("ACP Registry Validator", "1.0.0", {"fs": FILES, "_meta": {"terminal-auth": True}})

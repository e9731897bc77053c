"""What a thread offers our extension in each of its processes: its settings, its gate and its delegates."""

from collections.abc import Callable
from functools import partial

from attrs import Factory, define, evolve

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.delegation import Handover
from acptree.runtimes.interface.files import CALLERS
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc import calls
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.mcp_tools import McpTools
from acptree.runtimes.pi_rpc.messages import Delegate, Settings
from acptree.runtimes.pi_rpc.search_tools import search_tools
from acptree.runtimes.pi_rpc.tools import Tool
from acptree.supervision.blocking import off_loop

REPLACEABLE = {"read", "grep", "find", "ls", "edit", "write"}
REPLACED = (
    "An extension has replaced the tool `{name}`, so acptree cannot know what it does.\n"
    "It does not count as read-only or as an edit of the workspace, and only the rule `tool:{name}` allows it. "
    "`plan` refuses it."
)


@define(kw_only=True)
class HookServices:
    """The thread's services to one process."""

    session: Session
    config: PiConfig
    gate: Gate
    mcp_tools: McpTools
    workspace: Callable[[], Workspace]
    guards_subagents: Callable[[], bool]
    blocked_tools: dict[str, str]
    redirects_files: bool
    _search_tools: tuple[str, ...] | None = None  # once the user's settings have been read for them
    _explained: set[str] = Factory(set)  # the replaced tools of which the user has been told

    def settings(self) -> Settings:
        workspace = self.workspace()
        instructions = []
        if workspace.extra_directories:
            listed = "".join(f"\n- {folder}" for folder in workspace.extra_directories)
            instructions.append(f"Besides the working directory, the user's workspace has these folders:{listed}")
        instructions.append(self.mcp_tools.instructions)
        if self.gate.sandbox:
            instructions.append(self.gate.sandbox.instructions)
        prompt = workspace.system_prompt
        if prompt and not prompt.replaces:
            instructions.append(prompt.text)
        return Settings(
            metered=self.session.spending.budget is not None,
            activate=self._tools_to_activate(),
            blocked=self.blocked_tools,
            tools=self.mcp_tools.tools,
            instructions="\n\n".join(filter(None, instructions)),
            system_prompt=prompt.text if prompt and prompt.replaces else "",
        )

    def _tools_to_activate(self) -> tuple[str, ...]:
        if self.gate.mode is Mode.FULL:
            return ()
        if self._search_tools is None:
            self._search_tools = tuple(search_tools(self.config, self.workspace().cwd))
        return self._search_tools

    async def judge(self, tool: Tool, builtin: bool, before_asking: Callable[[], None]) -> str | None:
        """Put a call to the gate, and return the reason for a refusal. `builtin` says that the tool is pi's own."""
        unsaved = {}
        if builtin and self.redirects_files and tool.name in ("edit", "write"):
            unsaved = {path: await self.session.files.unsaved(path) for path in tool.paths()}
        describe = partial(
            calls.describe,
            workspace=self.workspace(),
            config=self.config,
            unsaved=unsaved,
            builtin=builtin,
            guards_subagents=self.guards_subagents(),
        )
        if not builtin and tool.name in REPLACEABLE - self._explained and self.gate.mode is not Mode.FULL:
            self._explained.add(tool.name)
            self.session.send(ev.warning(REPLACED.format(name=tool.name)))
        denial = tool.typed and await self.gate.denial(describe(evolve(tool, arguments=tool.typed)))
        return denial or await self.gate.judge(describe(tool), before_asking)

    def confinement(self, tool: Tool) -> str | None:
        """Return the program that is to start a call's processes. An extension's tool counts if it takes a command."""
        sandbox = self.gate.sandbox
        return str(sandbox.program) if sandbox and calls.runs_command(tool) else None

    async def delegate(self, call: Delegate, card: str | None) -> Json:
        program = await off_loop(self.config.program, abandon=True)
        env = program.environment(self.config.machine)
        env[CALLERS] = f"{env.get(CALLERS, '')} {self.session.files.author}".strip()
        handover = Handover(call.name, call.input, card, self.gate, self.workspace().cwd, env, self.config.keep)
        return await self.session.delegation().call(handover)

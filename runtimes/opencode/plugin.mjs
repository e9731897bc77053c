// The plugin with which OpenCode passes each tool call to acptree's `HookServer`. An error refuses the call.
import { ask, asWritten } from "./shared.mjs";

const address = process.env.ACPTREE_HOOK ?? "";

/** @param {{ directory: string, worktree: string, client: any }} project */
export default async function ({ directory, worktree, client }) {
  await ask(address, { hook_event_name: "SessionStart" });
  let ownTools;

  /** Return the MCP servers that a tool may be from. */
  async function serversFor(tool) {
    ownTools ??= (await client.tool.ids({ throwOnError: true })).data;
    return ownTools.includes(tool) ? [] : Object.keys((await client.mcp.status({ throwOnError: true })).data);
  }

  return {
    /**
     * @param {{ tool: string, callID: string }} call
     * @param {{ args: object }} given
     */
    async "tool.execute.before"({ tool, callID }, { args }) {
      const details = { written: asWritten.get(args), servers: await serversFor(tool), worktree };
      const call = { tool_use_id: callID, tool_name: tool, tool_input: args ?? {}, cwd: directory, details };
      const refusal = await ask(address, call);
      if (refusal) throw new Error(refusal);
    },
  };
}

// The plugin with which an unguarded OpenCode waits before an edit, until acptree has copied its files.
import { ask } from "./shared.mjs";

const EDITING = ["apply_patch", "edit", "write"];
const address = process.env.ACPTREE_EDIT_HOOK;
delete process.env.ACPTREE_EDIT_HOOK; // An OpenCode that a command starts is a part of that command.

/** @param {{ directory: string }} project */
export default async function ({ directory }) {
  if (!address) return {};
  await ask(address, { hook_event_name: "SessionStart" }).catch(console.error);
  return {
    /**
     * @param {{ tool: string, callID: string }} call
     * @param {{ args: object }} given
     */
    async "tool.execute.before"({ tool, callID }, { args }) {
      if (!EDITING.includes(tool)) return;
      const call = { tool_use_id: callID, tool_name: tool, tool_input: args ?? {}, cwd: directory };
      const refusal = await ask(address, call).catch(console.error);
      if (refusal) throw new Error(refusal);
    },
  };
}

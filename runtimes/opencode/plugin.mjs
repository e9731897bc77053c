// The plugin with which OpenCode passes each tool call to acptree's `HookServer`. An error refuses the call.
import { connect } from "node:net";
import { createInterface } from "node:readline";

const [port, token] = (process.env.ACPTREE_HOOK ?? "").split(":");

/** @param {object} event */
async function ask(event) {
  const server = connect(Number(port), "127.0.0.1");
  server.write(`${JSON.stringify({ token, event })}\n`);
  try {
    for await (const line of createInterface({ input: server })) return JSON.parse(line);
    return "acptree did not answer, so this call was refused.";
  } finally {
    server.destroy();
  }
}

/** @param {{ directory: string }} project */
export default async function ({ directory }) {
  await ask({ hook_event_name: "SessionStart" });
  return {
    /**
     * @param {{ tool: string, callID: string }} call
     * @param {{ args: unknown }} given
     */
    async "tool.execute.before"({ tool, callID }, { args }) {
      const refusal = await ask({ tool_use_id: callID, tool_name: tool, tool_input: args ?? {}, cwd: directory });
      if (refusal) throw new Error(refusal);
    },
  };
}

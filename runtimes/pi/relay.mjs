// acptree's extension. It only relays what the RPC stream leaves out; every decision is made in the adapter.
import { randomUUID } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { ask, CHANNEL, shared, tell } from "./channel.mjs";
import "./children.mjs";
import reportSession from "./session.mjs";

const LARGEST_FILE = 8 << 20;

function currentText(cwd, typed) {
  try {
    const plain = typed.startsWith("file://") ? fileURLToPath(typed) : typed.replace(/^~(?=$|[/\\])/, homedir);
    const path = resolve(cwd, plain);
    const file = statSync(path);
    return file.isFile() && file.size <= LARGEST_FILE ? { text: readFileSync(path, "utf8") } : {};
  } catch (error) {
    return error.code === "ENOENT" ? { text: null } : {};
  }
}

async function callTool(name, id, input, signal, ctx) {
  // pi does not tell the adapter that it has stopped waiting for a dialog.
  const key = randomUUID();
  const cancel = () => tell(ctx, { event: "cancel", key });
  signal?.addEventListener("abort", cancel);
  try {
    const result = await ask(ctx, { event: "call", key, id, name, input }, signal);
    if (!result) throw new Error("The call was cancelled.");
    return result;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

export default function relay(pi) {
  const registered = new Map();
  const judged = new WeakMap();

  function offerTools() {
    const wanted = new Map((shared.settings.tools ?? []).map((tool) => [tool.name, tool]));
    // A tool cannot be unregistered, only hidden.
    const gone = [...registered].filter(([name]) => !wanted.has(name));
    for (const tool of [...gone.map(([, tool]) => ({ ...tool, exposure: "hidden" })), ...wanted.values()]) {
      if (JSON.stringify(registered.get(tool.name)) === JSON.stringify(tool)) continue;
      registered.set(tool.name, tool);
      const execute = (id, input, signal, _onUpdate, ctx) => callTool(tool.name, id, input, signal, ctx);
      pi.registerTool({ ...tool, label: tool.name, execute });
    }
  }

  offerTools();
  reportSession(pi);

  // pi does not wait for the adapter before it writes, so only this hook is sure to see the old text.
  pi.on("tool_call", ({ toolName, toolCallId, input }, ctx) => {
    if ((toolName === "edit" || toolName === "write") && typeof input?.path === "string") {
      tell(ctx, { event: "before", id: toolCallId, ...currentText(ctx.cwd, input.path) });
    }
  });

  pi.on("tool_call", ({ toolName }) => {
    const reason = shared.settings.blocked?.[toolName];
    return typeof reason === "string" ? { block: true, reason } : undefined;
  });

  // Only a clear yes lets a call through. pi also blocks the call if this throws.
  pi.on("tool_call", async ({ toolName: name, toolCallId: id, input }, ctx) => {
    if (!shared.settings.gate) return undefined;
    const source = pi.getAllTools().find((tool) => tool.name === name)?.sourceInfo?.source;
    const answer = await ask(ctx, { event: "approve", id, name, input, builtin: source === "builtin" }, ctx.signal);
    judged.set(input, JSON.stringify(input));
    return answer?.allowed === true ? undefined : { block: true, reason: answer?.reason ?? "It was not approved." };
  });

  // The user's extensions have their turn after ours, and pi has no hook between the last of them and the tool.
  pi.on("tool_result", ({ toolName: name, toolCallId: id, input }, ctx) => {
    if (judged.has(input) && judged.get(input) !== JSON.stringify(input)) tell(ctx, { event: "changed", id, name, input });
  });

  // It fetches the settings instead of taking them as an argument, so that typing it can change nothing.
  pi.registerCommand(`${CHANNEL}-relay`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      shared.settings = (await ask(ctx, { event: "settings" })) ?? shared.settings;
      offerTools();
    },
  });
}

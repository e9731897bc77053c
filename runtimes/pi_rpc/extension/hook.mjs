// acptree's extension. It only relays what the RPC stream leaves out; every decision is made in the adapter.
/** @import { Context, Pi } from "./engine.js" */
import { randomUUID } from "node:crypto";

import { ask, begin, callId, CHANNEL, isRoot, root, shared, tellIfAborted } from "./channel.mjs";
import "./children.mjs";
import collectWhenIdle from "./collect.mjs";
import guardCalls, { judgeLast } from "./gate.mjs";
import keepLimits from "./limits.mjs";
import { reportPatches } from "./patches.mjs";
import rewind from "./rewind.mjs";
import reportSession from "./session.mjs";
import reportMemory from "./sleep.mjs";
import recordTrust from "./trust.mjs";

/**
 * @param {"call" | "delegate"} event
 * @param {string} name
 * @param {string} id
 * @param {any} input
 * @param {AbortSignal | undefined} signal
 * @param {Context} ctx
 */
async function callTool(event, name, id, input, signal, ctx) {
  const key = randomUUID();
  const stopWatching = tellIfAborted(ctx, key, signal);
  try {
    const result = await ask(root(ctx), { event, key, id: callId(ctx, id), name, input }, signal);
    if (!result) throw new Error("The call was cancelled.");
    return result;
  } finally {
    stopWatching();
  }
}

// The extension that `acptree setup pi-extension` installs looks for this.
shared.delegate = (name, id, input, signal, ctx) => callTool("delegate", name, id, input, signal, ctx);

/** @param {Pi} pi */
export default function relay(pi) {
  begin();
  const registered = new Map();
  /** @type {string[]} */
  let activated = [];

  function offerTools() {
    const wanted = new Map((shared.settings.tools ?? []).map((tool) => [tool.name, tool]));
    // A tool cannot be unregistered, only hidden.
    const gone = [...registered].filter(([name]) => !wanted.has(name));
    for (const tool of [...gone.map(([, tool]) => ({ ...tool, exposure: "hidden" })), ...wanted.values()]) {
      if (JSON.stringify(registered.get(tool.name)) === JSON.stringify(tool)) continue;
      registered.set(tool.name, tool);
      const execute = (id, input, signal, _onUpdate, ctx) => callTool("call", tool.name, id, input, signal, ctx);
      pi.registerTool({ ...tool, label: tool.name, execute });
    }
  }

  function activateTools() {
    const wanted = shared.settings.activate ?? [];
    if (!wanted.length && !activated.length) return;
    const others = pi.getActiveTools().filter((name) => !activated.includes(name));
    const builtin = pi.getAllTools().filter((tool) => tool.sourceInfo?.source === "builtin");
    activated = builtin.map((tool) => tool.name).filter((name) => wanted.includes(name) && !others.includes(name));
    pi.setActiveTools([...others, ...activated]);
  }

  pi.on("session_start", (_event, ctx) => {
    if (!isRoot(ctx)) return;
    shared.root = { ui: ctx.ui };
    reportPatches();
    activateTools();
  });

  offerTools();
  reportSession(pi);
  guardCalls(pi);
  rewind(pi);
  recordTrust(pi);
  keepLimits(pi);
  reportMemory(pi);
  collectWhenIdle(pi);

  // It fetches the settings instead of taking them as an argument, so that typing it can change nothing.
  pi.registerCommand(`${CHANNEL}-relay`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      shared.settings = (await ask(ctx, { event: "settings" })) ?? shared.settings;
      if (shared.settings.gate) await judgeLast();
      offerTools();
      activateTools();
    },
  });
}

// What acptree's extension adds for Atomic, whose RPC mode keeps some habits of its terminal.
/** @import { Pi } from "../pi_rpc/extension/engine.js" */
import { CHANNEL, isRoot, shared, tell } from "../pi_rpc/extension/channel.mjs";
import { patchAbort, patchDefaults, patchOverlays, patchPrompts } from "../pi_rpc/extension/patches.mjs";
import { prompt } from "./sessions.mjs";

shared.keepsTools = true; // Its read, edit and write take more than files.
shared.respell = (path) => path.replace(/^local:\/\/|^@/, "").replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ");

// `/run` and `/parallel` listen only for the Escape key.
function abort(session, abortTurn, ...options) {
  if (session.sessionManager === shared.commandAgents?.session) shared.commandAgents.cancel();
  return abortTurn(...options);
}

/** @param {Pi} pi */
export default function atomic(pi) {
  pi.registerCommand(`${CHANNEL}-typed`, {
    description: "Used by acptree",
    handler: async (typed) => pi.appendEntry(`${CHANNEL}-typed`, JSON.parse(typed)),
  });
  pi.on("session_start", async (_event, ctx) => {
    if (!isRoot(ctx)) return;
    const running = new Set();
    pi.events.on("subagent:slash:started", (/** @type {any} */ event) => running.add(event.requestId));
    pi.events.on("subagent:slash:response", (/** @type {any} */ event) => running.delete(event.requestId));
    const cancel = () => running.forEach((requestId) => pi.events.emit("subagent:slash:cancel", { requestId }));
    shared.commandAgents = { session: ctx.sessionManager, cancel };

    // An overlay never opens over RPC, and Atomic's own commands then wait for it to close.
    const { ui } = ctx;
    patchOverlays(ui, () => tell({ ui }, { event: "overlay" }));

    await patchDefaults();
    await patchAbort(abort);
    await patchPrompts(prompt);
  });
}

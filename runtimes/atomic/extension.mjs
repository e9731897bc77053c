// What acptree's extension adds for Atomic, whose RPC mode keeps some habits of its terminal.
import { isRoot, shared, tell } from "../pi_rpc/extension/channel.mjs";
import { wrapMethods } from "../pi_rpc/extension/classes.mjs";
import { prompt } from "./sessions.mjs";

const SETTERS = ["setDefaultModelAndProvider", "setDefaultThinkingLevel"];

shared.keepsTools = true; // Its read, edit and write take more than files.
shared.respell = (path) => path.replace(/^local:\/\/|^@/, "").replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ");

// 0.9.15 saves each choice as the user's global default. Later versions do so only when an option asks for it.
function forThisSessionOnly({ settingsManager: settings }, choose, choice, ...options) {
  const muted = options.some(Boolean) ? [] : SETTERS.filter((name) => !Object.hasOwn(settings, name));
  for (const name of muted) settings[name] = () => {};
  try {
    return choose(choice, ...options);
  } finally {
    for (const name of muted) delete settings[name];
  }
}

// `/run` and `/parallel` listen only for the Escape key.
function abort(session, abortTurn, ...options) {
  if (session.sessionManager === shared.commandAgents?.session) shared.commandAgents.cancel();
  return abortTurn(...options);
}

export default function atomic(pi) {
  pi.on("session_start", async (_event, ctx) => {
    if (!isRoot(ctx)) return;
    const running = new Set();
    pi.events.on("subagent:slash:started", ({ requestId }) => running.add(requestId));
    pi.events.on("subagent:slash:response", ({ requestId }) => running.delete(requestId));
    const cancel = () => running.forEach((requestId) => pi.events.emit("subagent:slash:cancel", { requestId }));
    shared.commandAgents = { session: ctx.sessionManager, cancel };

    // An overlay never opens over RPC, and Atomic's own commands then wait for it to close.
    const { ui } = ctx;
    const custom = ui.custom.original ?? ui.custom;
    ui.custom = (...values) => (tell({ ui }, { event: "overlay" }), custom.apply(ui, values));
    ui.custom.original = custom;

    await wrapMethods("AgentSession", { setModel: forThisSessionOnly, setThinkingLevel: forThisSessionOnly, abort });
    await wrapMethods("AgentSession", { prompt });
  });
}

// The part of acptree's extension that concerns a thread's limits.
/** @import { Pi } from "./engine.js" */
import { ask, CHANNEL, root, shared } from "./channel.mjs";

const maySpend = async (ctx) => !shared.settings.metered || (await ask(root(ctx), { event: "spend" }, ctx.signal));

/** @param {Pi} pi */
export default function keepLimits(pi) {
  // These two come just before the engine calls the model, and it waits for them.
  pi.on("context", async (_event, ctx) => {
    if (!(await maySpend(ctx))) ctx.abort();
  });
  pi.on("session_before_compact", async (_event, ctx) => ((await maySpend(ctx)) ? undefined : { cancel: true }));

  pi.registerCommand(`${CHANNEL}-remark`, {
    description: "Used by acptree",
    handler: async (content, ctx) => {
      const deliverAs = ctx.isIdle() ? "nextTurn" : "steer";
      await pi.sendMessage({ customType: CHANNEL, content, display: false }, { deliverAs });
    },
  });
}

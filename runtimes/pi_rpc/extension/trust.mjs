// Records that the project is trusted, in the engine's own store and under its own lock.
/** @import { Pi } from "./engine.js" */
import { ask, CHANNEL, tell } from "./channel.mjs";
import { exported } from "./classes.mjs";

/** @param {Pi} pi */
export default function recordTrust(pi) {
  // It asks the adapter whether the user has agreed, so that typing it can change nothing.
  pi.registerCommand(`${CHANNEL}-trust`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const folder = await ask(ctx, { event: "trust" });
      if (!folder) return;
      const { ProjectTrustStore } = await exported();
      new ProjectTrustStore(folder).set(ctx.cwd, true);
      tell(ctx, { event: "trusted" });
    },
  });
}

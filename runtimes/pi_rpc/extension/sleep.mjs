// What this process has in memory alone, and so would lose if its thread slept.
/** @import { Pi } from "./engine.js" */
import { CHANNEL, tell } from "./channel.mjs";
import { memoryOf, sessionOf } from "./patches.mjs";

/** @param {Pi} pi */
export default function reportMemory(pi) {
  pi.registerCommand(`${CHANNEL}-memory`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const { extensions, warming } = memoryOf(await sessionOf(pi));
      const tools = Object.fromEntries(pi.getAllTools().map(({ name, sourceInfo }) => [name, sourceInfo?.path ?? ""]));
      tell(ctx, { event: "memory", extensions, tools, warming });
    },
  });
}

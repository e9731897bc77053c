// What this process has in memory alone, and so would lose if its thread slept.
import { CHANNEL, tell } from "./channel.mjs";
import { sessionOf } from "./classes.mjs";

export default function reportMemory(pi) {
  pi.registerCommand(`${CHANNEL}-memory`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const session = await sessionOf(pi);
      const { state, decision } = session?.cacheWarmingStatus ?? {};
      tell(ctx, {
        event: "memory",
        leaf: ctx.sessionManager.getLeafId(),
        extensions: session?.extensionRunner?.getExtensionPaths?.(),
        tools: pi.getAllTools().map(({ name, sourceInfo }) => [name, sourceInfo?.path]),
        warming: state !== "inactive" && decision?.action === "warm",
      });
    },
  });
}

// Moves the conversation for /undo and /redo.
/** @import { Pi } from "./engine.js" */
import { ask, CHANNEL, shared } from "./channel.mjs";
import { patchTreeEvents, storeChoices } from "./patches.mjs";

// The user has been asked, and the files are back. Another extension's own undo would ask again, or move them again.
const emitUnlessRewinding = (_runner, emit, event, ...rest) =>
  shared.rewinding && event.type === "session_before_tree" ? Promise.resolve() : emit(event, ...rest);

/** @param {Pi} pi */
export default function rewind(pi) {
  pi.registerCommand(`${CHANNEL}-rewind`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const place = await ask(ctx, { event: "place" });
      if (!place) return;
      await patchTreeEvents(emitUnlessRewinding);
      shared.rewinding = true;
      try {
        const { cancelled } = await ctx.navigateTree(place, { summarize: false });
        if (cancelled) return;
      } finally {
        shared.rewinding = false;
      }
      // A load takes these from the branch, and they may have been chosen on the part that was left.
      storeChoices(ctx, pi.getThinkingLevel());
      // pi goes on from the newest entry of its file, so the move lasts only once there is one.
      pi.appendEntry(CHANNEL, { place });
    },
  });
}

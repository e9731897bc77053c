// Moves the conversation for /undo and /redo.
import { ask, CHANNEL, shared } from "./channel.mjs";
import { wrapMethods } from "./classes.mjs";

// The user has been asked, and the files are back. Another extension's own undo would ask again, or move them again.
const emitUnlessRewinding = (_runner, emit, event, ...rest) =>
  shared.rewinding && event.type === "session_before_tree" ? Promise.resolve() : emit(event, ...rest);

export default function rewind(pi) {
  pi.registerCommand(`${CHANNEL}-rewind`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const { place } = await ask(ctx, { event: "place" });
      if (!place) return;
      await wrapMethods("ExtensionRunner", { emit: emitUnlessRewinding });
      shared.rewinding = true;
      const { cancelled } = await ctx.navigateTree(place, { summarize: false }).finally(() => (shared.rewinding = false));
      if (cancelled) return;
      // A load takes these from the branch, and they may have been chosen on the part that was left.
      if (ctx.model) ctx.sessionManager.appendModelChange?.(ctx.model.provider, ctx.model.id);
      ctx.sessionManager.appendThinkingLevelChange?.(pi.getThinkingLevel());
      // pi goes on from the newest entry of its file, so the move lasts only once there is one.
      pi.appendEntry(CHANNEL, { place });
    },
  });
}

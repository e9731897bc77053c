// The part of acptree's extension that concerns the session as a whole.
import { shared, tell } from "./channel.mjs";

export default function reportSession(pi) {
  pi.on("session_start", (_event, ctx) =>
    tell(ctx, {
      event: "session",
      trusted: ctx.isProjectTrusted?.(),
      models: ctx.scopedModels?.map(({ model }) => `${model.provider}/${model.id}`),
      skillCommands: pi.getSettings?.().enableSkillCommands,
    }),
  );

  pi.on("model_select", (_event, ctx) => tell(ctx, { event: "model" }));

  pi.on("before_agent_start", ({ systemPrompt }) =>
    shared.settings.instructions ? { systemPrompt: `${systemPrompt}\n\n${shared.settings.instructions}` } : undefined,
  );
}

// How acptree's extension talks to the adapter: through pi's own dialogs and statuses, so it needs no socket.
export const CHANNEL = "acptree";

// An extension's factory runs again for each session, and what the adapter has told us must outlive that.
export const shared = (globalThis[Symbol.for(CHANNEL)] ??= { settings: { gate: "ACPTREE_GATE" in process.env } });
delete process.env.ACPTREE_GATE;

export const tell = (ctx, message) => ctx.ui.setStatus(CHANNEL, JSON.stringify(message));

export async function ask(ctx, message, signal) {
  const answer = await ctx.ui.input(CHANNEL, JSON.stringify(message), { signal });
  return answer === undefined ? undefined : JSON.parse(answer);
}

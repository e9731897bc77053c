// How acptree's extension talks to the adapter: through pi's own dialogs and statuses, so it needs no socket.
export const CHANNEL = "acptree";

// An extension's factory runs again for each session, and what the adapter has told us must outlive that.
export const shared = (globalThis[Symbol.for(CHANNEL)] ??= {});

// Not at import, which may come before this process has been given its thread.
export function begin() {
  shared.settings ??= { gate: "ACPTREE_GATE" in process.env };
  delete process.env.ACPTREE_GATE;
}

export const tell = (ctx, message) => ctx.ui.setStatus(CHANNEL, JSON.stringify(message));

export async function ask(ctx, message, signal) {
  const answer = await ctx.ui.input(CHANNEL, JSON.stringify(message), { signal });
  return answer === undefined ? undefined : JSON.parse(answer);
}

// Workflow stages and subagents are further sessions in this process. Their dialogs and statuses reach nobody.
export const isRoot = (ctx) =>
  ctx.hasUI && (ctx.mode ?? "rpc") === "rpc" && !ctx.orchestrationContext && !ctx.subagentPolicy;

export const root = (ctx) => (isRoot(ctx) ? ctx : (shared.root ?? ctx));

// A provider can give calls in two sessions the same id.
export const callId = (ctx, id) => (isRoot(ctx) ? id : `${ctx.sessionManager.getSessionId()}/${id}`);

// pi does not tell the adapter that it has stopped waiting for a dialog. Returns the function that ends the watch.
export function tellIfAborted(ctx, key, signal) {
  const to = root(ctx);
  const cancel = () => tell(to, { event: "cancel", key });
  signal?.addEventListener("abort", cancel);
  return () => signal?.removeEventListener("abort", cancel);
}

// How acptree's extension talks to the adapter: through pi's own dialogs and statuses, so it needs no socket.
/** @import { Asked, Context, Line, Shared } from "./engine.js" */
/** @import { Answers, Report } from "./protocol.js" */

export const CHANNEL = "acptree";

// An extension's factory runs again for each session, and what the adapter has told us must outlive that.
globalThis[Symbol.for(CHANNEL)] ??= {};
/** @type {Shared} */
export const shared = globalThis[Symbol.for(CHANNEL)];

/**
 * Returns a value that lasts as long as the process. It is `initial` the first time.
 * @template T
 * @param {string} name
 * @param {T} initial
 * @returns {T}
 */
export function lasting(name, initial) {
  shared[name] ??= initial;
  return shared[name];
}

// Takes the first settings from the environment. That cannot be done at import, which may come before this process
// has been given its thread.
export function begin() {
  shared.settings ??= { gate: "ACPTREE_GATE" in process.env };
  delete process.env.ACPTREE_GATE;
}

/**
 * @param {Line} line
 * @param {Report} report
 */
export function tell(line, report) {
  line.ui.setStatus(CHANNEL, JSON.stringify(report));
}

/**
 * Resolves to the adapter's answer, or to nothing if the question was aborted or withdrawn.
 * @template {keyof Answers} Event
 * @param {Line} line
 * @param {Asked<Event>} question
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Event] | null | undefined>}
 */
export async function ask(line, question, signal) {
  const answer = await line.ui.input(CHANNEL, JSON.stringify(question), { signal });
  return answer === undefined ? undefined : JSON.parse(answer);
}

/**
 * Workflow stages and subagents are further sessions in this process. Their dialogs and statuses reach nobody.
 * @param {Context} ctx
 */
export const isRoot = (ctx) =>
  ctx.hasUI && (ctx.mode ?? "rpc") === "rpc" && !ctx.orchestrationContext && !ctx.subagentPolicy;

/**
 * @param {Context} ctx
 * @returns {Line}
 */
export const root = (ctx) => (isRoot(ctx) ? ctx : (shared.root ?? ctx));

/**
 * A provider can give calls in two sessions the same id.
 * @param {Context} ctx
 * @param {string} id
 */
export const callId = (ctx, id) => (isRoot(ctx) ? id : `${ctx.sessionManager.getSessionId()}/${id}`);

/**
 * pi does not tell the adapter that it has stopped waiting for a dialog. Returns the function that ends the watch.
 * @param {Context} ctx
 * @param {string} key
 * @param {AbortSignal} [signal]
 */
export function tellIfAborted(ctx, key, signal) {
  const line = root(ctx);
  const cancel = () => tell(line, { event: "cancel", key });
  signal?.addEventListener("abort", cancel);
  return () => signal?.removeEventListener("abort", cancel);
}

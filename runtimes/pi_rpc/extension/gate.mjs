// The engine's end of the permission gate. Only a clear yes from the adapter lets a call through.
/** @import { Context, Pi } from "./engine.js" */
import { randomUUID } from "node:crypto";

import { ask, callId, isRoot, lasting, root, shared, tell, tellIfAborted } from "./channel.mjs";
import { finish, prepare } from "./files.mjs";
import { patchToolCalls, shellOf } from "./patches.mjs";
import { forget, reportAfter, reportBefore } from "./texts.mjs";

const judgedLast = lasting("judgedLast", new WeakSet()); // events that the wrapper below has taken on
const followed = lasting("followed", new Map()); // calls whose end the RPC stream will not report

const copy = (value) => JSON.parse(JSON.stringify(value));

const isShown = (ctx) => isRoot(ctx) || shared.shown?.has(ctx.sessionManager.getSessionId());

function freeze(value) {
  if (value && typeof value === "object") Object.values(Object.freeze(value)).forEach(freeze);
}

/**
 * Resolves to a refusal, if any. The engine also blocks the call if this throws.
 * @param {{ toolName: string, toolCallId: string, input: any }} event
 * @param {Context} ctx
 * @param {Pi} engine
 * @param {any} [typed] the model's own arguments, if an extension has changed them
 */
async function judge(event, ctx, engine, typed) {
  const { toolName: name, toolCallId, input } = event;
  const blocked = shared.settings.blocked?.[name];
  if (typeof blocked === "string") return { block: true, reason: blocked };
  const builtin = engine.getAllTools().find((tool) => tool.name === name)?.sourceInfo?.source === "builtin";
  let program;
  if (shared.settings.gate) {
    const id = callId(ctx, toolCallId);
    const key = randomUUID();
    const signal = ctx.signal;
    const stage = ctx.orchestrationContext?.workflowStageName;
    const from = isRoot(ctx) ? undefined : { cwd: ctx.cwd, stage };
    const shell = name === "bash" ? await shellOf(engine) : undefined;
    const stopWatching = tellIfAborted(ctx, key, signal);
    const call = { key, id, name, input, typed, builtin, shell, from };
    const answer = await ask(root(ctx), { event: "approve", ...call }, signal);
    if (answer?.follow) followed.set(id, { key, stopWatching });
    else stopWatching();
    if (answer?.allowed !== true) return { block: true, reason: answer?.reason ?? "It was not approved." };
    program = answer.confine;
  }
  const refusal = await prepare(event, ctx, engine, builtin, program);
  if (refusal) reportResult({ ...event, content: [{ type: "text", text: refusal.reason }], isError: true }, ctx);
  else if (isShown(ctx) || followed.has(callId(ctx, toolCallId))) reportBefore(event, ctx, builtin);
  return refusal;
}

function reportResult(event, ctx) {
  reportAfter(event, ctx);
  const id = callId(ctx, event.toolCallId);
  const call = followed.get(id);
  if (!followed.delete(id)) return;
  call.stopWatching();
  const { content, details, isError } = event;
  tell(root(ctx), { event: "result", key: call.key, result: { content, details, isError } });
}

// Our own hook comes before the user's, which may rewrite a call, and a subagent's session may not load it at all.
// So the gate goes around all the hooks of every session.
export const judgeLast = () =>
  patchToolCalls({
    hasHandlers: (_runner, hasHandlers, type) => type === "tool_call" || type === "tool_result" || hasHandlers(type),

    async emitToolCall(runner, emit, event, ...rest) {
      // The hooks work on a copy, so that nothing they keep hold of can change the call once it has been shown.
      const input = copy(event.input);
      const draft = { ...event, input };
      judgedLast.add(draft);
      const verdict = await emit(draft, ...rest);
      if (verdict?.block) return verdict;
      const typed = JSON.stringify(input) === JSON.stringify(event.input) ? undefined : copy(event.input);
      for (const key of Object.keys(event.input)) delete event.input[key];
      Object.assign(event.input, copy(input));
      return (await judge(event, runner.createContext(), runner.runtime, typed)) ?? verdict;
    },

    emitToolResult(runner, emit, event, ...rest) {
      reportResult(event, runner.createContext());
      return emit(event, ...rest);
    },
  });

/** @param {Pi} pi */
export default function guardCalls(pi) {
  pi.on("tool_call", (event, ctx) => {
    if (judgedLast.has(event)) return undefined;
    // With no way to come last, a later hook that changes the call throws, and the engine blocks it.
    if (shared.settings.gate) freeze(event.input);
    return judge(event, ctx, pi);
  });
  pi.on("tool_result", reportResult);
  pi.on("tool_result", finish);
  // A call that is blocked or aborted has no result.
  pi.on("tool_execution_end", forget);
  pi.on("tool_execution_end", async (event, ctx) => {
    await finish(event, ctx);
  });
}

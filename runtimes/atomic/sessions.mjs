// Passes on what workflow stages and subagents do. They are further sessions in this process, which RPC does not report.
/** @import { News } from "../pi_rpc/extension/engine.js" */
import { lasting, shared, tell } from "../pi_rpc/extension/channel.mjs";

const PASSED_ON = /^(message|tool_execution)_(start|update|end)$/;

// The ids of the sessions that are being followed.
const shown = lasting("shown", new Set());

// An update also carries the whole message so far, twice.
function brief({ type, assistantMessageEvent: { type: kind, contentIndex, delta } }) {
  return { type, assistantMessageEvent: { type: kind, contentIndex, delta } };
}

// Wraps `AgentSession.prompt`.
export async function prompt(session, send, task, ...options) {
  const { cwd, orchestrationContext: stage, subagentPolicy: policy } = session.extensionRunner?.createContext() ?? {};
  const id = session.sessionId;
  if (!(stage || policy) || !shared.root || shown.has(id)) return send(task, ...options);
  /** @param {News} fields */
  const say = (fields) => {
    try {
      if (shared.root) tell(shared.root, { event: "subagent", id, ...fields });
    } catch {
      // The work must go on all the same.
    }
  };
  const about = { name: policy?.intercom?.agent ?? stage?.workflowStageName, run: stage?.workflowRunId };
  say({ begins: { ...about, task, cwd, window: session.model?.contextWindow } });
  shown.add(id);
  const unsubscribe = session.subscribe((event) => {
    if (PASSED_ON.test(event.type)) say({ record: event.assistantMessageEvent ? brief(event) : event });
  });
  try {
    return await send(task, ...options);
  } finally {
    unsubscribe();
    shown.delete(id);
    say({ ends: true });
  }
}

// One tool call, from its scheduling to its result. The caller is the session's own turn, or a subagent.

const { EDITS, SIDE_EFFECTS, tools } = require("./tools.cjs");
const { ask } = require("./wire.cjs");

// ZCode knows more commands that only read than these.
const ONLY_READS = /^(ls|cat|grep|git status)( [^;&|<>$`\n]*)?$/;
const REJECTED =
  "The user doesn't want to proceed with this tool use. STOP what you are doing and wait for the user to tell you how to proceed.";

// Returns why the call may not run, if it may not.
async function refusal(session, call, { signal, mirroredId, origin }) {
  const { mode, planEnabled, allowed } = session.stored;
  if (!SIDE_EFFECTS.has(call.name) || ONLY_READS.test(call.input.command)) return undefined;
  const about = { requestId: `permit-${mirroredId}`, toolCallId: mirroredId, childSessionId: origin?.childSessionId };
  const resolve = (decision, reason) => {
    session.emit("permission.resolved", { ...about, decision, reason });
    return decision === "allow" ? undefined : reason;
  };
  if (planEnabled) return resolve("deny", "Plan mode allows only tools that read");
  if (["yolo", "guarded"].includes(mode) || (mode === "edit" && EDITS.has(call.name))) return undefined;
  const rule = { toolName: call.name, ruleContent: call.input.command ?? call.input.file_path };
  if (allowed.includes(JSON.stringify(rule))) return undefined;

  const lasting = { decision: "allow", permissionUpdates: [{ type: "addRules", behavior: "allow", rules: [rule] }] };
  const options = [
    { optionId: "allow_once", kind: "allow_once", name: "Allow once", response: { decision: "allow" } },
    { optionId: "allow_project", kind: "allow_always", name: "Always allow in this project", response: lasting },
    { optionId: "deny", kind: "deny", name: "Deny", response: { decision: "deny" } },
  ];
  const request = { requestId: about.requestId, toolName: call.name, reason: "Has side effects", riskLevel: "medium" };
  // A subagent's request has the id that the call has in the subagent's own session.
  const params = { ...request, input: call.input, options, sessionId: session.id, toolCallId: call.id, origin };
  session.flush();
  const answered = ask("interaction/requestPermission", params, { resend: true, signal });
  session.emit("permission.requested", { ...request, ...about, input: call.input, options });
  const reply = await answered.catch((error) => {
    resolve("deny", "Cancelled");
    throw error;
  });
  // The rule goes into the session's database, which under acptree is one thread's.
  if (reply.permissionUpdates) allowed.push(JSON.stringify(rule));
  return resolve(reply.decision, reply.decision === "allow" ? undefined : (reply.reason ?? REJECTED));
}

// Keeps `state` as the history has it, and returns what the model is told.
exports.use = async (session, call, state, { signal, subagent }) => {
  const mirroredId = subagent ? `tool_subagent_${subagent.about.agentId}_${call.id}` : call.id;
  const mirror = subagent && { source: "subagent", childToolCallId: call.id, toolName: call.name, ...subagent.about };
  const update = (kind, more) => session.emit("tool.updated", { kind, toolCallId: mirroredId, ...mirror, ...more });
  const input = subagent ? { input: call.input } : { inputOmitted: true, inputRef: "model_stream" };
  update("scheduled", { toolName: call.name, ...input });
  const refused = await refusal(session, call, { signal, mirroredId, origin: subagent?.origin });
  if (refused) {
    Object.assign(state, { status: "error", error: refused });
  } else {
    update("started", { toolName: call.name, startedAt: Date.now() });
    try {
      const context = { session, call, signal, progress: (tails) => update("progress", tails) };
      const { afterwards, ...outcome } = await tools[call.name](call.input, context);
      signal.throwIfAborted();
      // Even a command that has failed is a success.
      update("result", { duration: 1, result: { success: true, ...outcome } });
      afterwards?.();
      Object.assign(state, { status: "completed", output: outcome.content, metadata: { display: outcome.display } });
    } catch (error) {
      if (signal.aborted) update("error", { error: { type: "tool_cancelled", message: `${call.name} was cancelled` } });
      if (signal.aborted || error.detail) throw error;
      update("error", { error: { type: "tool_execution_failed", message: error.message } });
      Object.assign(state, { status: "error", error: error.message });
    }
  }
  const errorCount = Number(state.status === "error");
  if (!subagent) {
    session.emit("tool.updated", { kind: "batch", toolCallIds: [call.id], successCount: 1 - errorCount, errorCount });
  }
  return state.output ?? state.error;
};

// The Agent tool. A subagent has a conversation of its own, of which the session mirrors only the tool calls.

const { randomUUID } = require("node:crypto");
const { use } = require("./calls.cjs");
const models = require("./models.cjs");
const { tools } = require("./tools.cjs");
const { faults, note } = require("./wire.cjs");

// How long after a subagent's end the turn begins in which the model hears of it.
const REPORT_MS = 100;

async function converse(session, subagent, prompt, signal) {
  const chat = [{ role: "user", content: prompt }];
  for (;;) {
    const [calls, said] = [[], []];
    for await (const { error, choices } of models.complete(session.request(chat), signal)) {
      if (error) throw new Error(error.message);
      said.push(choices[0].delta.content ?? "");
      calls.push(...(choices[0].delta.tool_calls ?? []));
    }
    if (!calls.length) return said.join("");
    chat.push({ role: "assistant", content: said.join(""), tool_calls: calls });
    for (const { id, function: called } of calls) {
      const call = { id, name: called.name, input: JSON.parse(called.arguments) };
      chat.push({ role: "tool", tool_call_id: id, content: await use(session, call, {}, { signal, subagent }) });
    }
  }
}

tools.Agent = async ({ description, prompt, run_in_background: background = true }, { session, call, signal }) => {
  const agentId = `agent_${randomUUID()}`;
  const ids = { agentId, agentType: "general-purpose", childSessionId: `sess_${agentId}`, parentToolCallId: call.id };
  const origin = { kind: "subagent", parentSessionId: session.id, ...ids };
  const subagent = { origin, about: { ...ids, description, background } };
  const announce = (status, more) => session.emit("session.updated", { ...ids, background, status, ...more });
  announce("running", { description, prompt });
  if (!background) {
    const content = await converse(session, subagent, prompt, signal);
    announce("completed");
    return { content };
  }

  const task = { taskId: agentId, taskKind: "subagent", toolCallId: call.id, childSessionId: ids.childSessionId };
  const controller = new AbortController();
  const finish = (status, words) => {
    session.tasks.delete(agentId);
    note({ subagent: status });
    session.emit("session.updated", { ...task, description, cancellable: false, status });
    announce(status === "cancelled" ? "stopped" : status, status === "failed" && { error: words });
    if (faults.reportsNothing) return;
    const content = `<task-notification>${status}: ${words}</task-notification>`;
    session.queued.push({ content, inputId: randomUUID(), inputSource: "background_task", backgroundSource: "subagent" });
    setTimeout(() => session.drain(), REPORT_MS);
  };
  session.tasks.set(agentId, controller);
  converse(session, subagent, prompt, controller.signal).then(
    (answer) => finish("completed", answer),
    (error) => finish(controller.signal.aborted ? "cancelled" : "failed", error.message),
  );
  return {
    content: `Async agent launched successfully.\nagentId: ${agentId} (internal ID - do not mention to user.)`,
    afterwards: () => session.emit("session.updated", { ...task, description, cancellable: true, status: "running" }),
  };
};

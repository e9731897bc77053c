// A model of ZCode 4.0.0's `app-server`, written from its public source and from other people's captures. It is as
// strict as the original, and it answers prompts by calling the custom provider in its configuration, which in tests is
// the scripted model.
//
// Faults, from FAKE_ZCODE_FAULTS or the Fake tool:
//   exitAtStart: CODE         stallBefore, stallAfter, refuses, lacks: METHOD      lingerMs: N
//   ignoresStop               ignoresEndOfInput     failsBeforeTurn     streamsNothing     failsToCompact
//   racesPrompt: TEXT         resultType: TYPE      busyOnce            picksItsOwnId       lateRelease        mergesNothing
//   guidesComeLate            rejectsGuides         alwaysBusy         logsNothing        compactsFirst       reportsNothing
//   drainMs: N

const { configured, greet } = require("./mcp.cjs");
const models = require("./models.cjs");
const { Session, sameModel } = require("./session.cjs");
require("./subagents.cjs");
const { Refusal, ask, faults, note, pause, send, serve } = require("./wire.cjs");

let session;

function loaded({ sessionId }) {
  if (session?.id !== sessionId || session.evicted) throw new Refusal(-32004, `Session is not active: ${sessionId}`);
  return session;
}

function idle(params) {
  const refuses = loaded(params).busy || faults.busyOnce || faults.alwaysBusy;
  faults.busyOnce = false;
  if (refuses) throw new Refusal(-32010, "A prompt is already running for this session");
  return session;
}

async function load(stored, params) {
  const sessionId = stored.id;
  // A list that is not empty replaces the user's own servers.
  const mcpServers = params.mcpServers?.length ? params.mcpServers : configured();
  note({ servers: mcpServers.map(({ name }) => name) });
  const connectedCount = mcpServers.filter(greet).length;
  const counts = { configuredCount: mcpServers.length, connectedCount, failedCount: mcpServers.length - connectedCount };
  send({ method: "process/mcpTelemetry", params: { kind: "session_startup", sessionId, ...counts } });
  await ask("session/requestRuntimePreferences", { sessionId, scope: "runtime-materialization" });
  session = new Session(stored);
}

function changed(reason) {
  session.save();
  session.announce(reason);
  return session.snapshot();
}

// A goal's verifier runs after the turn, and outside any.
async function pursue(inputId, controller) {
  const input = { content: session.stored.goal, inputId, inputSource: "goal-continuation" };
  if (!(await session.turn(input, controller)) || controller.signal.aborted) return "goal_continuation_failed";
  const check = { goalIteration: 1, targetId: "target-1", verificationId: "verification-1" };
  session.emit("session.updated", { ...check, status: "started" });
  await pause(20);
  const verification = { passed: true, reason: "The work is there.", nextAction: null };
  session.emit("session.updated", { ...check, status: "completed", verification });
  return "goal_continuation_completed";
}

const methods = {
  "provider/updateAccountConfig": models.overlay,

  async "session/create"(params) {
    const { sessionId, workspace, mode = "build", model = models.preferred() } = params;
    if (faults.picksItsOwnId) throw new Refusal(-32602, "sessionId is only allowed when importing history");
    if (Session.read()?.id === sessionId) throw new Refusal(-32602, `Session already exists: ${sessionId}`);
    if (model && !models.available().some(({ ref }) => sameModel(ref, model))) {
      throw new Refusal(-32031, "The selected model is unavailable", { code: "model_unavailable" });
    }
    // The reasoning level is lost here.
    const chosen = model && { providerId: model.providerId, modelId: model.modelId };
    const flags = mode === "plan" ? { mode: "build", planEnabled: true } : { mode };
    await load({ id: sessionId, cwd: workspace.workspacePath, model: chosen, ...flags }, params);
    return session.snapshot({ allModels: true });
  },

  async "session/resume"(params) {
    const stored = Session.read();
    if (stored?.id !== params.sessionId) throw new Refusal(-32004, `Session not found: ${params.sessionId}`);
    if (params.workspace && params.workspace.workspacePath !== stored.cwd) throw new Error("Workspace mismatch");
    await load(stored, params);
    return session.snapshot({ allModels: true });
  },

  "session/list"({ sessionIds }) {
    const stored = Session.read();
    const found = stored && (!sessionIds || sessionIds.includes(stored.id));
    return { sessions: found ? [new Session(stored).snapshot().session] : [] };
  },

  "session/subscribe"(params) {
    loaded(params).subscribed = true;
    return { sessionId: session.id, eventSeq: session.seq, events: [] };
  },

  "session/send"(params) {
    if (!idle(params).model) throw new Refusal(-32031, "No model is selected", { code: "model_unavailable" });
    note({ accepted: params.content });
    if (faults.lateRelease) session.announce("prompt_completed");
    session.occupy((controller) => session.prompt(params, controller));
    session.announce("prompt_started");
    return { sessionId: session.id, accepted: true, stateRevision: session.revision };
  },

  // This one reaches only what the client started.
  "session/stop"(params) {
    if (!faults.ignoresStop) loaded(params).busy?.abort();
    return {};
  },

  "v4/command"(params) {
    if (params.type === "sendText") return loaded(params).guide(params);
    if (!faults.ignoresStop) loaded(params).running?.abort();
    return { commandId: params.commandId, status: session.running ? "accepted" : "noop", revisionAtDecision: 0 };
  },

  "session/cancelBackgroundTask"({ taskId, ...params }) {
    const task = loaded(params).tasks.get(taskId);
    task?.abort();
    return { cancelled: Boolean(task), status: task ? "cancelled" : "lost", taskId };
  },

  "session/setModel"(params) {
    const found = models.available().find(({ ref }) => sameModel(ref, params.model));
    if (!found || found.disabledReason) throw new Refusal(-32031, "The selected model is unavailable");
    const levels = found.reasoning?.levels.map(({ value }) => value) ?? [undefined];
    if (!levels.includes(params.model.options?.reasoningLevel)) throw new Error("Reasoning level is required");
    loaded(params).stored.model = params.model;
    return changed("model_changed");
  },

  "session/setMode"(params) {
    loaded(params).setMode(params.mode, "command");
    return changed("mode_changed");
  },

  "session/read": (params) => loaded(params).snapshot(params),

  "session/compact"(params) {
    idle(params).occupy(async ({ signal }) => {
      session.emit("turn.started", { turnNumber: 0, input: "/compact", inputId: params.inputId });
      await pause(5);
      if (faults.failsToCompact) {
        const error = { type: "model_error", message: "The summary was empty" };
        session.emit("turn.failed", { inputId: params.inputId, turnPhase: "compact", error });
        return "session_compact_failed";
      }
      if (!session.stored.chat.length) {
        const response = "Context is up to date; no compression needed";
        session.emit("session.updated", { operationId: "compact-1", status: "skipped", trigger: "manual" });
        session.emit("turn.completed", { inputId: params.inputId, response, resultType: "success" });
        return "session_compacted";
      }
      session.compact("manual");
      session.emit("turn.completed", { inputId: params.inputId, response: "Compacted", resultType: "success" });
      return signal.aborted ? "session_compact_cancelled" : "session_compacted";
    });
    session.announce("compact_started");
    return { response: "", snapshot: session.snapshot(), compact: { state: "accepted" } };
  },

  "session/goal"(params) {
    const { stored } = idle(params);
    const startedTurn = params.action === "set";
    if (params.action !== "show") stored.goal = params.objective;
    if (startedTurn) {
      session.emit("turn.started", { turnNumber: stored.turns++, input: stored.goal, executionKind: "controlOnly" });
      session.emit("turn.completed", { response: "", resultType: "success" });
      session.occupy((controller) => pursue(params.inputId, controller));
    }
    return { response: stored.goal ? `Goal: ${stored.goal}` : "No goal.", snapshot: changed("goal_set"), startedTurn };
  },

  "session/close"(params) {
    loaded(params).evicted = true;
    return { closed: true };
  },
};

const wanted = ([name]) => /^(ZCODE_|ELECTRON_|TMPDIR)/i.test(name);
const env = Object.fromEntries(Object.entries(process.env).filter(wanted));
note({ started: process.argv0, pid: process.pid, argv: process.argv.slice(1), cwd: process.cwd(), env });
if (faults.exitAtStart) {
  console.error("Error: the provider catalog is missing");
  process.exit(faults.exitAtStart);
}
if (process.argv.slice(2, 5).join(" ") !== "app-server --stdio --cwd") process.exit(2);
if (faults.ignoresEndOfInput) setInterval(() => {}, 1000);
for (const phase of ["checking", "ready"]) send({ method: "startup/storageState", params: { phase } });
serve(methods);

// One loaded session: its events, its turns, and its "database", which is a JSON file.

const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const { use } = require("./calls.cjs");
const models = require("./models.cjs");
const { tools } = require("./tools.cjs");
const { ask, faults, note, pause, send } = require("./wire.cjs");

const DATABASE = process.env.ZCODE_SESSION_DB_PATH;
// The engine stays busy for a while after it has announced the end of a turn.
const LINGER_MS = 20;
// ZCode holds deltas until its next event, or until there are 2 KiB. It has no timer, but tests wait for a first word.
const [MERGE_MS, MERGE_SIZE] = [10, 2048];

const sameModel = (a, b) => a.providerId === b?.providerId && a.modelId === b?.modelId;

class Session {
  static read = () => (fs.existsSync(DATABASE) ? JSON.parse(fs.readFileSync(DATABASE, "utf8")) : undefined);

  subscribed = false;
  seq = 0;
  revision = 0;
  busy = undefined; // the AbortController of what the client started
  running = undefined; // the AbortController of the turn, whoever started it
  queued = [];
  guides = [];
  tasks = new Map(); // the AbortController of each subagent in the background
  read = new Set(); // the files that may be changed

  constructor(stored) {
    this.stored = { planEnabled: false, messages: [], chat: [], todos: [], allowed: [], turns: 0, title: "", ...stored };
    this.id = stored.id;
    this.cwd = stored.cwd;
    this.workspace = { workspacePath: this.cwd, workspaceKey: this.cwd };
  }

  // A session is stored only from its first input on.
  save() {
    if (!this.stored.chat.length) return;
    fs.writeFileSync(`${DATABASE}.new`, JSON.stringify(this.stored));
    fs.renameSync(`${DATABASE}.new`, DATABASE);
  }

  // Neighbouring deltas leave as one event.
  stream(event) {
    if (this.held?.kind !== event.kind) this.flush();
    if (this.held) this.held.delta += event.delta;
    else [this.held, this.timer] = [event, setTimeout(() => this.flush(), MERGE_MS)];
    if (faults.mergesNothing || this.held.delta.length >= MERGE_SIZE) this.flush();
  }

  flush() {
    const { held } = this;
    clearTimeout(this.timer);
    this.held = undefined;
    if (held) this.emit("model.streaming", held);
  }

  emit(type, payload) {
    this.flush();
    if (type === "turn.completed") note({ ended: payload.resultType });
    if (!this.subscribed) return;
    const envelope = { eventId: `e${++this.seq}`, sessionId: this.id, seq: this.seq, turnId: this.turnId };
    const rest = { traceId: "trace", timestamp: Date.now(), deliveryKind: "desktop-continuous", type, payload };
    send({ method: "session/event", params: { ...envelope, ...rest } });
  }

  announce(reason) {
    const patch = reason.endsWith("_started") ? { status: "running" } : this.settings(false);
    const where = { scope: "session", sessionId: this.id, workspace: this.workspace };
    send({ method: "state.updated", params: { type: "state.updated", ...where, revision: ++this.revision, reason, patch } });
  }

  get model() {
    return models.available().find((model) => sameModel(model.ref, this.stored.model));
  }

  // The mode shown is the one beneath the plan flag.
  settings(allModels) {
    const reasoning = this.model?.reasoning;
    return {
      model: {
        current: this.model && this.stored.model,
        available: allModels ? models.available() : [this.model].filter(Boolean),
      },
      mode: { current: this.stored.mode },
      thoughtLevel: {
        enabled: Boolean(reasoning),
        current: this.stored.model?.options?.reasoningLevel,
        available: reasoning?.levels ?? [],
      },
    };
  }

  snapshot({ allModels = false, messageLimit = Infinity } = {}) {
    const { title, mode, messages, todos, used } = this.stored;
    const size = this.model?.contextWindow ?? 0;
    const sessionId = messages.length ? this.id : "unknown";
    return {
      protocol: { name: "ZCode Protocol", version: 1 },
      session: { sessionId: this.id, workspace: this.workspace, sessionKind: "interactive", title, mode, status: "idle" },
      settings: this.settings(allModels),
      projection: { sessionId, mode, contextUsed: used ?? 0, contextWindow: size, lastError: this.lastError },
      runtime: { eventSeq: this.seq, stateRevision: this.revision, contextUsage: used && { used, size, cost: null } },
      messages: messages.slice(-messageLimit),
      todos,
      slashCommands: [
        { name: "compact", description: "Summarise the conversation", source: "builtin" },
        { name: "goal", description: "Set a goal", inputHint: "<objective>", source: "builtin" },
        { name: "review", description: "Review the changes", source: "custom" },
      ],
    };
  }

  setMode(mode, source) {
    const { mode: previousMode, planEnabled: previousPlanEnabled } = this.stored;
    const next = mode === "plan" ? { mode: previousMode, planEnabled: true } : { mode, planEnabled: false };
    if (next.mode === previousMode && next.planEnabled === previousPlanEnabled) return;
    Object.assign(this.stored, next);
    this.save();
    this.emit("session.updated", { ...next, previousMode, previousPlanEnabled, source });
  }

  // Holds the busy flag over `work`, which returns the reason to announce.
  async occupy(work) {
    const controller = (this.busy = new AbortController());
    await pause(0);
    const reason = await work(controller);
    await pause(faults.lingerMs ?? LINGER_MS);
    this.busy = undefined;
    this.announce(reason);
    if (this.evictWhenIdle) this.evicted = true;
    setTimeout(() => this.drain(), faults.drainMs ?? LINGER_MS);
  }

  async drain() {
    while (!this.running && this.queued.length) await this.turn(this.queued.shift(), new AbortController());
  }

  // Input that arrives during a turn of the engine's own is queued, and reported complete before it has begun.
  async prompt(input, controller) {
    if (faults.failsBeforeTurn) return "prompt_failed";
    if (faults.racesPrompt && !this.running) {
      this.turn({ content: faults.racesPrompt, inputSource: "background_task" }, new AbortController()).then(() =>
        this.drain(),
      );
    }
    if (!this.running) return (await this.turn(input, controller)) ? "prompt_completed" : "prompt_failed";
    this.queued.push(input);
    this.emit("turn.steerQueued", { pendingInputId: "pending", inputId: input.inputId, delivery: "queue" });
    return "prompt_completed";
  }

  async turn({ content, attachments = [], inputId, inputSource, backgroundSource }, controller) {
    this.running = controller;
    this.turnId = randomUUID();
    const { signal } = controller;
    const messageId = this.remember(content, attachments, inputSource);
    const source = { inputId, inputSource, backgroundSource };
    this.emit("turn.started", { turnNumber: this.stored.turns++, input: content, messageId, ...source });
    const end = { inputId, response: "", tokenCount: 0, toolCallCount: 0, duration: 1 };
    try {
      if (faults.compactsFirst) this.compact("auto");
      for (let more = true; more; ) {
        const { text, calls, message } = await this.answerWithRecovery(signal);
        for (const call of calls) await this.use(call, message, signal);
        [more, end.response] = [(!faults.guidesComeLate && this.readGuides()) || calls.length > 0, text];
      }
      this.emit("turn.completed", { ...end, resultType: faults.resultType ?? "success" });
      return true;
    } catch (error) {
      const last = this.stored.messages.at(-1).info;
      const data = { message: error.message, turnResult: signal.aborted ? "cancelled" : undefined };
      if (last.role === "assistant") last.error = { name: error.name, data };
      if (signal.aborted) this.emit("turn.completed", { ...end, resultType: "cancelled" });
      else this.emit("turn.failed", { inputId, turnPhase: "model", error: error.detail ?? wrapped(error) });
      return signal.aborted;
    } finally {
      this.save();
      this.queued.push(...this.guides.splice(0));
      this.running = this.turnId = undefined;
    }
  }

  compact(trigger) {
    const operation = { operationId: randomUUID(), trigger };
    this.emit("session.updated", { ...operation, status: "started" });
    this.stored.used = 7;
    this.emit("session.updated", { ...operation, status: "completed" });
  }

  // Guidance is read between two steps of the turn. What is left over at its end joins the ordinary queue.
  guide({ commandId, payload }) {
    if (!this.running || faults.rejectsGuides) return { commandId, status: "rejected", revisionAtDecision: 0 };
    note({ accepted: payload.text });
    this.guides.push({ content: payload.text, inputId: commandId });
    this.emit("turn.steerQueued", { pendingInputId: `pending-${commandId}`, inputId: commandId, delivery: "guide" });
    return { commandId, status: "accepted", revisionAtDecision: 0 };
  }

  readGuides() {
    const read = this.guides.splice(0);
    for (const { content } of read) this.remember(content, []);
    if (read.length) this.emit("turn.steerDrained", { pendingInputIds: read.map(({ inputId }) => `pending-${inputId}`) });
    return read.length > 0;
  }

  remember(content, attachments, inputSource) {
    const { stored } = this;
    if (!stored.messages.length) {
      this.record("assistant", [{ type: "timeline" }], { semantics: { kind: "timeline_event", uiVisibility: "visible" } });
    }
    if (!stored.title) {
      stored.title = content.slice(0, 40);
      this.emit("session.titleUpdated", { title: stored.title, previousTitle: "", source: "first_input" });
    }
    const url = (file) => `data:${file.mimeType};base64,${file.dataBase64}`;
    const images = attachments.filter((file) => file.kind === "image" && file.dataBase64);
    const files = images.map((file) => ({ type: "file", mime: file.mimeType, url: url(file) }));
    const hidden = inputSource && { visibility: "model-only" };
    const { info } = this.record("user", [{ type: "text", text: content }, ...files], hidden);
    this.record("user", [{ type: "text", text: "<system-reminder>Hidden.</system-reminder>" }], { synthetic: true });
    const shown = images.map((file) => ({ type: "image_url", image_url: { url: url(file) } }));
    stored.chat.push({ role: "user", content: [{ type: "text", text: content }, ...shown] });
    this.save();
    return info.messageId;
  }

  record(role, parts, more) {
    const message = { info: { messageId: `msg_${randomUUID()}`, role, time: { created: Date.now() }, ...more }, parts };
    this.stored.messages.push(message);
    return message;
  }

  async authorize(signal) {
    const { providerId } = this.stored.model;
    const access = models.access(providerId);
    if (!access) return;
    const params = { requestId: randomUUID(), sessionId: this.id, workspace: this.workspace, providerId };
    const about = { modelSelection: this.stored.model, accountAccess: { ...access, entitled: true } };
    const method = "interaction/requestProviderRuntimeHeaders";
    const request = () => ask(method, { ...params, ...about, reason: "model-request" }, { signal });
    // ZCode retries what its client marks as a failure of the network, and nothing else.
    const reply = await request().catch((error) => (error.code === -32033 ? request() : Promise.reject(error)));
    if (!reply.headersApplied) throw new Error(reply.errorMessage);
    const requestHeaders = { authorization: `Bearer ${reply.requestAuth.apiKey}` };
    this.emit("session.updated", { type: "model_request_started", requestHeaders });
  }

  request(messages) {
    const offered = Object.keys(tools).map((name) => ({ type: "function", function: { name } }));
    return { model: this.stored.model.modelId, stream: true, messages, tools: offered };
  }

  // After a broken stream, the engine takes back what the model had said and calls it again.
  async answerWithRecovery(signal) {
    try {
      return await this.answer(signal);
    } catch (error) {
      if (signal.aborted || error.code !== "ECONNRESET") throw error;
      const assistantMessageId = this.stored.messages.pop().info.messageId;
      const message = "Network connection failed for the provider request.";
      const tries = { retryNumber: 1, maxRetries: 10 };
      const retry = (cause) => ({ _meta: { zcode: { apiRetry: { attempt: 1, maxRetries: 10, error: cause } } } });
      const again = retry("Model stream recovery retry started");
      const failure = { failureKind: "provider_network_error", message, ...tries, ...retry(message) };
      this.emit("streamRecovery.updated", { assistantMessageId, ...failure });
      this.emit("streamRecovery.updated", { assistantMessageId, discardedToolCallIds: error.callIds });
      this.emit("streamRecovery.updated", { ...tries, streamMode: "sse", ...again });
      this.emit("session.updated", { type: "model_request_started", ...again });
      return this.answer(signal);
    }
  }

  async answer(signal) {
    signal.throwIfAborted();
    await this.authorize(signal);
    const message = this.record("assistant", []);
    const assistantMessageId = message.info.messageId;
    const [calls, said] = [[], { reasoning: "", text: "" }];
    try {
      for await (const { error, choices, usage } of models.complete(this.request(this.stored.chat), signal)) {
        if (error) throw Object.assign(new Error(error.message), { status: error.status });
        const { delta, finish_reason } = choices[0];
        for (const [type, piece] of Object.entries({ reasoning: delta.reasoning_content, text: delta.content })) {
          if (!piece) continue;
          said[type] += piece;
          const event = { kind: `${type}_delta`, delta: piece, done: false, assistantMessageId };
          if (!faults.streamsNothing) this.stream(event);
        }
        for (const { id, function: called } of delta.tool_calls ?? []) {
          const call = { id, name: called.name, input: JSON.parse(called.arguments), raw: called };
          calls.push(call);
          const about = { toolCallId: id, toolName: call.name, assistantMessageId };
          this.emit("model.streaming", { kind: "tool_input_start", ...about });
          this.emit("model.streaming", { kind: "tool_input_delta", delta: called.arguments, ...about });
          this.emit("model.streaming", { kind: "tool_call", input: call.input, ...about });
        }
        if (!usage) continue;
        const tokens = { inputTokens: usage.prompt_tokens, outputTokens: usage.completion_tokens };
        this.stored.used = tokens.totalTokens = usage.total_tokens;
        const stopReason = finish_reason.replace("_", "-");
        this.emit("session.updated", { usage: tokens, stopReason, content: said.text, querySource: "main_turn" });
      }
    } catch (error) {
      throw Object.assign(error, { callIds: calls.map(({ id }) => id) });
    } finally {
      for (const [type, text] of Object.entries(said)) if (text) message.parts.push({ type, text });
    }
    const toolCalls = calls.map(({ id, raw }) => ({ id, type: "function", function: raw }));
    this.stored.chat.push({ role: "assistant", content: said.text, tool_calls: toolCalls });
    return { text: said.text, calls, message };
  }

  async use(call, message, signal) {
    const state = { status: "running", input: call.input };
    message.parts.push({ type: "tool", callId: call.id, tool: call.name, state });
    this.stored.chat.push({ role: "tool", tool_call_id: call.id, content: await use(this, call, state, { signal }) });
  }
}

// The `detail` of a failure repeats its other fields, among the ids of the request.
function wrapped({ message, status }) {
  const attribution = { source: "provider", reason: "request_failed", statusCode: status, retryable: status >= 500 };
  const detail = `Turn execution failed\nprovider=lab request=req_1 reason=request_failed status=${status}\n${message}`;
  return { type: "unknown_error", message: "Provider request failed.", detail, underlyingErrorMessage: message, attribution };
}

module.exports = { Session, sameModel };

// The engine's end of the pipes, and the journal in which tests read what it was sent.

const fs = require("node:fs");
const schema = require("./schema.cjs");

// ZCode re-sends after 1 s; sooner here, so that every dialog in a test is re-sent.
const RESEND_MS = 15;
const OVERTAKING = new Set(["session/stop", "v4/command"]);

class Refusal extends Error {
  constructor(code, message, data) {
    super(message);
    Object.assign(this, { code, data });
  }
}

// FAKE_ZCODE_FAULTS is JSON. Its keys are listed in main.cjs.
const faults = JSON.parse(process.env.FAKE_ZCODE_FAULTS || "{}");
const waiting = new Map();
let nextId = 1;
let queue = Promise.resolve();

function note(entry) {
  if (process.env.FAKE_ZCODE_JOURNAL) fs.appendFileSync(process.env.FAKE_ZCODE_JOURNAL, `${JSON.stringify(entry)}\n`);
}

function send(message) {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

// Asks the client. A dialog is re-sent under new ids until one is answered; after `signal` the engine just stops asking.
function ask(method, params, { resend = false, signal } = {}) {
  return new Promise((resolve, reject) => {
    const ids = [];
    let timer;
    const settle = (finish) => (value) => {
      clearTimeout(timer);
      ids.forEach((id) => waiting.delete(id));
      finish(value);
    };
    const announce = (gap) => {
      const id = `server-${nextId++}`;
      if (ids.push(id) > 1) note({ resent: method });
      waiting.set(id, { method, resolve: settle(resolve), reject: settle(reject) });
      send({ id, method, params });
      if (resend) timer = setTimeout(announce, gap, Math.min(2 * gap, 10 * RESEND_MS));
    };
    signal?.addEventListener("abort", () => settle(reject)(signal.reason));
    announce(RESEND_MS);
  });
}

function check(shape, value, path, code) {
  try {
    shape(value, path);
  } catch (error) {
    note({ violation: error.message });
    throw new Refusal(code, error.message);
  }
}

function takeReply({ id, result, error }) {
  const call = waiting.get(id);
  if (!call) return;
  note({ reply: call.method, result, error });
  try {
    if (error) throw new Refusal(error.code, error.message);
    if (call.method in schema.replies) check(schema.replies[call.method], result, call.method, -32602);
    call.resolve(result);
  } catch (problem) {
    call.reject(problem);
  }
}

async function answer({ id, method, params }, methods) {
  try {
    if (!(method in methods) || faults.lacks === method) throw new Refusal(-32601, `Method not found: ${method}`);
    check(schema.params[method], params, method, -32602);
    if (faults.stallBefore === method) await new Promise(() => note({ stalled: method }));
    if (faults.refuses === method) throw new Refusal(-32603, "the database is locked");
    const result = await methods[method](params);
    if (faults.stallAfter === method) await new Promise(() => note({ stalled: method }));
    send({ id, result });
  } catch (error) {
    const data = error.data ?? { name: error.name, stack: error.stack };
    send({ id, error: { code: error instanceof Refusal ? error.code : -32603, message: error.message, data } });
  }
}

function receive(line, methods) {
  let message;
  try {
    if (/[^\x00-\x7f]/.test(line)) note({ violation: "a line that is not ASCII" });
    message = JSON.parse(line);
    check(schema.envelope, message, "message", -32600);
  } catch (error) {
    const [id, code] = error instanceof Refusal ? ["invalid-message", -32600] : ["parse-error", -32700];
    return send({ id, error: { code, message: error.message } });
  }
  if (!message.method) return takeReply(message);
  note({ method: message.method, params: message.params });
  if (OVERTAKING.has(message.method)) answer(message, methods);
  else queue = queue.then(() => answer(message, methods));
}

function serve(methods) {
  let partial = "";
  process.stdin.on("data", (chunk) => {
    const lines = chunk.toString("latin1").split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) receive(line, methods);
  });
  process.stdin.on("end", () => faults.ignoresEndOfInput || process.exit(0));
  process.stdout.on("error", () => process.exit(1));
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

module.exports = { Refusal, ask, faults, note, pause, send, serve };

// Installed by `acptree setup pi-extension`, which also updates and removes it.
// It only relays. Under acptree the calls go to the adapter, and elsewhere to `acptree mcp`, which the first one starts.
import { execFile, spawn } from "node:child_process";
import { promisify } from "node:util";

const [PROGRAM, ...ARGUMENTS] = ["acptree", "mcp"];

// The factory below runs again for each session, and the user may have installed this for the project as well.
const SHARED = Symbol.for("acptree-delegation");
globalThis[SHARED] ??= {};
const shared = globalThis[SHARED];

const explain = (error) =>
  error.code === "ENOENT"
    ? `${PROGRAM} is gone. Run \`acptree setup pi-extension\` again.`
    : error.stderr || error.message;

const resultOf = ({ content, isError, structuredContent }) => ({
  content,
  isError,
  details: { session: structuredContent?.session },
});

function connect(ctx, onEnd) {
  const child = spawn(PROGRAM, ARGUMENTS, { cwd: ctx.cwd, windowsHide: true });
  const calls = new Map();
  const questions = new Map();
  let count = 0;
  let unfinished = "";
  let stderr = "";

  const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

  async function answer({ id, params }) {
    const question = new AbortController();
    questions.set(id, question);
    const [[name, field]] = Object.entries(params.requestedSchema.properties);
    const value = await Promise.resolve([...calls.values()].at(-1))
      .then(({ ui }) => ui[field.enum ? "select" : "input"](params.message, field.enum, { signal: question.signal }))
      .catch(() => undefined);
    questions.delete(id);
    send({ id, result: value === undefined ? { action: "cancel" } : { action: "accept", content: { [name]: value } } });
  }

  function receive(message) {
    const { id, method, params } = message;
    if (method === "elicitation/create") answer(message);
    else if (method === "notifications/cancelled") questions.get(params.requestId)?.abort();
    else if (method === "notifications/progress") calls.get(params.progressToken)?.show(params.message);
    else if (message.error) calls.get(id)?.reject(new Error(message.error.message));
    else calls.get(id)?.resolve(message.result);
  }

  function end(reason) {
    onEnd();
    for (const question of questions.values()) question.abort();
    for (const call of calls.values()) call.reject(new Error(reason));
  }

  child.stdout.setEncoding("utf8").on("data", (text) => {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("{")) receive(JSON.parse(line));
    }
  });
  child.stderr.setEncoding("utf8").on("data", (text) => {
    stderr = (stderr + text).slice(-2000);
  });
  child.stdin.on("error", () => {}); // Its end is reported below.
  child.on("error", (error) => end(explain(error)));
  child.on("close", (code, signal) => end(`acptree mcp ended (${signal ?? code}). ${stderr}`.trim()));

  const capabilities = ctx.hasUI ? { elicitation: {} } : {};
  const clientInfo = { name: "pi", version: "1" };
  send({ id: 0, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities, clientInfo } });
  send({ method: "notifications/initialized" });

  async function call(name, input, signal, onUpdate, ui) {
    signal?.throwIfAborted();
    count += 1;
    const id = count;
    const { promise, resolve, reject } = Promise.withResolvers();
    const show = (text) => onUpdate?.({ content: [{ type: "text", text }], details: {} });
    const cancel = () => {
      send({ method: "notifications/cancelled", params: { requestId: id } });
      reject(new Error("The call was cancelled."));
    };
    calls.set(id, { resolve, reject, show, ui });
    signal?.addEventListener("abort", cancel);
    send({ id, method: "tools/call", params: { name, arguments: input, _meta: { progressToken: id } } });
    try {
      return resultOf(await promise);
    } finally {
      calls.delete(id);
      signal?.removeEventListener("abort", cancel);
    }
  }

  return { call, close: () => child.stdin.end() };
}

/** @param {import("@earendil-works/pi-coding-agent").ExtensionAPI} pi */
export default function delegation(pi) {
  let server;
  let registered;
  shared.listing ??= promisify(execFile)(PROGRAM, [...ARGUMENTS, "--list"], {
    timeout: 30_000,
    windowsHide: true,
  }).then(
    ({ stdout }) => JSON.parse(stdout),
    (error) => new Error(explain(error)),
  );

  function running(ctx) {
    if (server) return server;
    const started = connect(ctx, () => {
      if (server === started) server = undefined;
    });
    server = started;
    return started;
  }

  async function register(ctx) {
    const listed = await shared.listing;
    if (listed instanceof Error) {
      const text = `The delegation tools are missing.\n${listed.message}`;
      if (ctx.hasUI) ctx.ui.notify(text, "error");
      else console.error(text);
      return;
    }
    const taken = new Set(pi.getAllTools().map((tool) => tool.name));
    for (const { name, title, description, inputSchema } of listed.filter((tool) => !taken.has(tool.name))) {
      const execute = (id, input, signal, onUpdate, ctx) => {
        const adapter = globalThis[Symbol.for("acptree")];
        if (adapter?.delegate) return adapter.delegate(name, id, input, signal, ctx).then(resultOf);
        return running(ctx).call(name, input, signal, onUpdate, ctx.ui);
      };
      pi.registerTool({ name, label: title, description, parameters: inputSchema, execute });
    }
  }

  // pi's start does not wait for the list. The first prompt does, and by then it has long arrived.
  pi.on("before_agent_start", async (_event, ctx) => {
    registered ??= register(ctx);
    await registered;
  });

  pi.on("session_shutdown", () => {
    server?.close();
    server = undefined;
  });
}

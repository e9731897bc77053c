// Has the adapter see each call begin and end, and sends the files of read, edit and write through it.
import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { access, mkdir } from "node:fs/promises";
import { dirname } from "node:path";

import { ask, callId, CHANNEL, isRoot, root, shared, tell, tellIfAborted } from "./channel.mjs";
import { exported, sessionOf, wrapMethods } from "./classes.mjs";
import { canDivert, disk, diverting } from "./disk.mjs";
import { absolute } from "./texts.mjs";

const MAKERS = { read: "createReadToolDefinition", edit: "createEditToolDefinition", write: "createWriteToolDefinition" };
// Extensions format and generate files on these. After the last three they may change any file.
const HOOKS = ["tool_result", "tool_execution_end", "turn_end"];
const LAST_HOOKS = ["agent_end", "agent_before_settle", "agent_settled"];

const wrapped = (shared.wrappedTools ??= new WeakSet());
const unwrapped = (shared.unwrappedCalls ??= new Set()); // calls whose end only a hook can report

// Through `ctx.ui`, each of these would tell the user's extensions that a dialog is waiting.
const quiet = (ctx) => ({ ui: shared.quiet ?? root(ctx).ui });

// Rejects with the adapter's words if it refuses.
async function askAbout(ctx, id, message, signal) {
  const key = randomUUID();
  const stopWatching = tellIfAborted(ctx, key, signal);
  const answer = await ask(quiet(ctx), { ...message, key, id: callId(ctx, id) }, signal).finally(stopWatching);
  if (!answer || answer.reason) throw new Error(answer?.reason ?? "Operation aborted");
  return answer;
}

// The adapter hears of an end in any case, but a call that is aborted does not wait for it.
async function end(ctx, id, signal, path) {
  const ended = askAbout(ctx, id, { event: "end", path });
  ended.catch(() => {});
  if (signal?.aborted) return;
  let stopWaiting;
  const aborted = new Promise((resolve) => signal?.addEventListener("abort", (stopWaiting = resolve)));
  await Promise.race([ended, aborted]).finally(() => signal?.removeEventListener("abort", stopWaiting));
}

// `unsaved` resolves to the text that the editor has, or to null if the disk has the file as it is.
function throughAdapter(name, [id, input, signal, , ctx]) {
  const files = {
    locked: false,
    async unsaved(path) {
      files.locked ||= name !== "read";
      const part = { offset: input?.offset, limit: input?.limit };
      return (await askAbout(ctx, id, { event: "read", name, path, input: part }, signal)).text;
    },
    async write(path, text) {
      files.locked = true;
      if (!(await askAbout(ctx, id, { event: "write", name, path, text }, signal)).written) {
        await mkdir(dirname(path), { recursive: true });
        await disk.writeFile(path, text);
        await end(ctx, id, signal, path);
      }
      files.locked = false;
    },
  };
  return files;
}

// pi's own tool is made again, with our operations in the place of the disk.
async function runBuiltin(name, create, own, values) {
  const [id, , signal, , ctx] = values;
  const files = throughAdapter(name, values);
  const onDisk = new Error("The disk has the file as it is.");
  const operations = {
    access: (path) => access(path, name === "edit" ? constants.R_OK | constants.W_OK : constants.R_OK),
    mkdir: async () => {},
    writeFile: files.write,
    async readFile(path) {
      const text = await files.unsaved(path);
      if (text === null && name === "read") throw onDisk;
      return text === null ? disk.readFile(path) : Buffer.from(text);
    },
  };
  try {
    return await create(ctx.cwd, { operations }).execute(...values);
  } catch (error) {
    if (error !== onDisk) throw error;
    return await own();
  } finally {
    if (files.locked) await end(ctx, id, signal);
  }
}

// Any other tool runs as it is. If it has the name of one of pi's, its use of the file that it names is diverted.
async function runOther(name, builtin, own, values) {
  const [id, input, signal, , ctx] = values;
  const routed = name in MAKERS && typeof input?.path === "string" && !shared.keepsTools && canDivert;
  async function run() {
    let open = true;
    try {
      ({ open } = await askAbout(ctx, id, { event: "begin", name, input, builtin, routed, cwd: ctx.cwd }, signal));
      return await own();
    } finally {
      if (open) await end(ctx, id, signal);
    }
  }
  return routed ? diverting(absolute(ctx.cwd, input.path.replace(/^@/, "")), throughAdapter(name, values), run) : run();
}

// The tool is changed in place, so one of the user's with the same name still wins. Resolves to a refusal, if any.
export async function prepare({ toolName: name, toolCallId, input }, ctx, engine, builtin) {
  const session = await sessionOf(engine);
  if (isRoot(ctx)) shared.quiet = session?._extensionUIContext;
  if (name !== "read") await watchHooks();
  const tool = session?.getToolDefinition?.(name);
  const create = builtin && !shared.keepsTools && (await exported())[MAKERS[name]];
  if (tool && wrap(tool, name, builtin, create)) return undefined;
  if (name in MAKERS && !shared.keepsTools) tell(root(ctx), { event: "unrouted", name });
  try {
    unwrapped.add(callId(ctx, toolCallId));
    await askAbout(ctx, toolCallId, { event: "begin", name, input, builtin, cwd: ctx.cwd }, ctx.signal);
    return undefined;
  } catch (error) {
    await finish({ toolCallId }, ctx);
    return { block: true, reason: error.message };
  }
}

// False if the tool cannot be changed.
function wrap(tool, name, builtin, create) {
  const execute = tool.execute;
  function watched(...values) {
    const own = () => execute.apply(tool, values);
    if (!values[4]?.sessionManager) return own();
    return create ? runBuiltin(name, create, own, values) : runOther(name, builtin, own, values);
  }
  if (wrapped.has(tool)) return true;
  return Reflect.set(tool, "execute", watched) && Boolean(wrapped.add(tool));
}

// For a call whose tool could not be wrapped. Resolves to a result that replaces the call's, if the adapter has one.
export async function finish({ toolCallId }, ctx) {
  if (!unwrapped.delete(callId(ctx, toolCallId))) return undefined;
  return end(ctx, toolCallId, ctx.signal).then(
    () => undefined,
    (error) => ({ content: [{ type: "text", text: error.message }], isError: true }),
  );
}

const isOurs = ({ commands }) => commands?.has(`${CHANNEL}-relay`);
const isTheUsers = (extension) => !extension.path.startsWith("builtin:") && !isOurs(extension);

async function aroundHooks(runner, emit, event, ...rest) {
  const last = LAST_HOOKS.includes(event.type);
  const mayChange = last || (HOOKS.includes(event.type) && event.toolName !== "read");
  if (!(mayChange && runner.extensions?.some((each) => each.handlers?.get(event.type)?.length && isTheUsers(each)))) {
    return emit(event, ...rest);
  }
  const [ctx, id] = [runner.createContext(), randomUUID()];
  await askAbout(ctx, id, { event: "hooks", last }, ctx.signal).catch(() => {});
  try {
    return await emit(event, ...rest);
  } finally {
    await end(ctx, id, ctx.signal).catch(() => {});
  }
}

const watchHooks = () =>
  Promise.all(["emit", "emitToolResult", "emitBoundary"].map((name) => wrapMethods("ExtensionRunner", { [name]: aroundHooks })));

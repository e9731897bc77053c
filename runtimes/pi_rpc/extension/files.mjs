// Has the adapter see each call begin and end, and sends the files of read, edit and write through it.
/** @import { AboutFiles, Context, Pi } from "./engine.js" */
import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { access, mkdir } from "node:fs/promises";
import { dirname } from "node:path";

import { ask, callId, isRoot, lasting, root, shared, tell, tellIfAborted } from "./channel.mjs";
import { exported } from "./classes.mjs";
import { canDivert, diverting } from "./disk.mjs";
import { disk, patchHooks, patchTool, quietDialogs, sessionOf, usersListenFor } from "./patches.mjs";
import { confine, confined } from "./sandbox.mjs";
import { absolute } from "./texts.mjs";

const MAKERS = {
  read: "createReadToolDefinition",
  edit: "createEditToolDefinition",
  write: "createWriteToolDefinition",
};
// Extensions format and generate files on these. After the last three they may change any file.
const HOOKS = ["tool_result", "tool_execution_end", "turn_end"];
const LAST_HOOKS = ["agent_end", "agent_before_settle", "agent_settled"];
const NOT_CONFINED = "This command could not be put into the sandbox, so it was refused.";

const unwrapped = lasting("unwrappedCalls", new Set()); // calls whose end only a hook can report

// Through `ctx.ui`, each of these would tell the user's extensions that a dialog is waiting.
const quiet = (ctx) => ({ ui: shared.quiet ?? root(ctx).ui });

/**
 * Asks the adapter about a call, and rejects with its words if it refuses.
 * @param {Context} ctx
 * @param {string} id
 * @param {AboutFiles} message
 * @param {AbortSignal} [signal]
 */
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
  const aborted = new Promise((resolve) => {
    stopWaiting = resolve;
    signal?.addEventListener("abort", resolve);
  });
  await Promise.race([ended, aborted]).finally(() => signal?.removeEventListener("abort", stopWaiting));
}

// `unsaved` resolves to the text that the editor has, or to null if the disk has the file as it is.
function throughAdapter(name, values) {
  const [id, input, signal, , ctx] = values;
  const files = {
    locked: false,
    async unsaved(path) {
      if (name !== "read") files.locked = true;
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
  const mode = name === "edit" ? constants.R_OK | constants.W_OK : constants.R_OK;
  const operations = {
    // An earlier call of the same message may have yet to make the file.
    access: (path) =>
      access(path, mode).catch(async () => {
        await askAbout(ctx, id, { event: "wait", name }, signal);
        await access(path, mode);
      }),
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
  const routed = name in MAKERS && typeof input?.path === "string" && !shared.keepsTools && canDivert();
  async function run() {
    let open = true;
    try {
      const answer = await askAbout(ctx, id, { event: "begin", name, input, builtin, routed, cwd: ctx.cwd }, signal);
      open = answer.open;
      return await own();
    } finally {
      if (open) await end(ctx, id, signal);
    }
  }
  if (!routed) return run();
  return diverting(absolute(ctx.cwd, input.path.replace(/^@/, "")), throughAdapter(name, values), run);
}

/**
 * Sees to it that the adapter hears of a call's beginning and end. Resolves to a refusal, if any.
 * @param {{ toolName: string, toolCallId: string, input: any }} call
 * @param {Context} ctx
 * @param {Pi} engine
 * @param {boolean} builtin
 * @param {string | null} [program] that of the sandbox, if the call must run there
 */
export async function prepare({ toolName: name, toolCallId, input }, ctx, engine, builtin, program) {
  const session = await sessionOf(engine);
  if (isRoot(ctx)) shared.quiet = quietDialogs(session);
  if (name !== "read") await patchHooks(aroundHooks);
  const create = builtin && !shared.keepsTools && (await exported())[MAKERS[name]];
  async function watched(own, values) {
    const context = values[4];
    if (!context?.sessionManager) return own();
    const line = { ui: root(context).ui };
    const id = callId(context, values[0]);
    tell(line, { event: "started", id, name });
    try {
      if (create) return await runBuiltin(name, create, own, values);
      return await runOther(name, builtin, confined(context, values[0], name, own), values);
    } finally {
      tell(line, { event: "returned", id });
    }
  }
  const isWrapped = patchTool(session, name, name in MAKERS && !shared.keepsTools, watched);
  if (program && !(isWrapped && confine(ctx, toolCallId, program))) return { block: true, reason: NOT_CONFINED };
  if (isWrapped) return undefined;
  try {
    unwrapped.add(callId(ctx, toolCallId));
    await askAbout(ctx, toolCallId, { event: "begin", name, input, builtin, cwd: ctx.cwd }, ctx.signal);
    return undefined;
  } catch (error) {
    await finish({ toolCallId }, ctx);
    return { block: true, reason: error.message };
  }
}

// For a call whose tool could not be wrapped. Resolves to a result that replaces the call's, if the adapter has one.
export async function finish({ toolCallId }, ctx) {
  if (!unwrapped.delete(callId(ctx, toolCallId))) return undefined;
  return end(ctx, toolCallId, ctx.signal).then(
    () => undefined,
    (error) => ({ content: [{ type: /** @type {const} */ ("text"), text: error.message }], isError: true }),
  );
}

async function aroundHooks(runner, emit, event, ...rest) {
  const last = LAST_HOOKS.includes(event.type);
  const mayChange = last || (HOOKS.includes(event.type) && event.toolName !== "read");
  if (!(mayChange && usersListenFor(runner, event.type))) return emit(event, ...rest);
  const ctx = runner.createContext();
  const id = randomUUID();
  await askAbout(ctx, id, { event: "hooks", last }, ctx.signal).catch(() => {});
  try {
    return await emit(event, ...rest);
  } finally {
    await end(ctx, id, ctx.signal).catch(() => {});
  }
}

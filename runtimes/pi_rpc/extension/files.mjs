// Has the adapter see each call coming, and sends pi's own read, edit and write through it.
import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { access, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

import { ask, callId, CHANNEL, isRoot, root, shared, tellIfAborted } from "./channel.mjs";
import { exported, sessionOf } from "./classes.mjs";

const redirected = (shared.redirected ??= new WeakSet());

// Rejects with the adapter's words if it refuses.
async function askAbout(ctx, id, message, signal) {
  const key = randomUUID();
  const stopWatching = tellIfAborted(ctx, key, signal);
  // Through `ctx.ui`, each of these would tell the user's extensions that a dialog is waiting.
  const quiet = { ui: shared.quiet ?? root(ctx).ui };
  const answer = await ask(quiet, { ...message, key, id: callId(ctx, id) }, signal).finally(stopWatching);
  if (!answer || answer.reason) throw new Error(answer?.reason ?? "Operation aborted");
  return answer;
}

function redirect(tool, create) {
  const own = tool.execute;
  tool.execute = async (...values) => {
    const [id, , signal, , ctx] = values;
    const onDisk = new Error("The disk has the file as it is.");
    const operations = {
      access: (path) => access(path, tool.name === "edit" ? constants.R_OK | constants.W_OK : constants.R_OK),
      mkdir: async () => {},
      async readFile(path) {
        const { text } = await askAbout(ctx, id, { event: "read", name: tool.name, path }, signal);
        if (text === null && tool.name === "read") throw onDisk;
        return text === null ? readFile(path) : Buffer.from(text);
      },
      async writeFile(path, text) {
        if ((await askAbout(ctx, id, { event: "write", name: tool.name, path, text }, signal)).written) return;
        await mkdir(dirname(path), { recursive: true });
        await writeFile(path, text);
      },
    };
    try {
      return await create(ctx.cwd, { operations }).execute(...values);
    } catch (error) {
      if (error !== onDisk) throw error;
      return own.apply(tool, values);
    }
  };
  redirected.add(tool);
}

// pi's tool is changed in place, so one of the user's with the same name still wins. Resolves to a refusal, if any.
export async function prepare({ toolName: name, toolCallId, input }, ctx, engine, builtin) {
  const session = await sessionOf(engine);
  if (isRoot(ctx)) shared.quiet = session?._extensionUIContext;
  const maker = { read: "Read", edit: "Edit", write: "Write" }[name];
  const create = builtin && maker && !shared.keepsTools && (await exported())[`create${maker}ToolDefinition`];
  const tool = create && session?.getToolDefinition?.(name);
  if (tool) return void (redirected.has(tool) || redirect(tool, create));
  const message = { event: "prepare", name, input, builtin, cwd: ctx.cwd };
  return askAbout(ctx, toolCallId, message, ctx.signal).then(
    () => undefined,
    (error) => ({ block: true, reason: error.message }),
  );
}

export default function rewind(pi) {
  pi.registerCommand(`${CHANNEL}-rewind`, {
    description: "Used by acptree",
    handler: async (_argument, ctx) => {
      const { place } = await ask(ctx, { event: "place" });
      // pi goes on from the newest entry of its file, so the move lasts only once there is one.
      if (place && !(await ctx.navigateTree(place, { summarize: false })).cancelled) pi.appendEntry(CHANNEL, { place });
    },
  });
}

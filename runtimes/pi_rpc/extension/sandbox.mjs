// Starts the processes of a command through the sandbox's program, whichever tool runs the command.
/** @import { Context } from "./engine.js" */
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";

import { ask, callId, lasting, root, shared } from "./channel.mjs";
import { patchSpawn } from "./patches.mjs";

const running = lasting("confinedCall", new AsyncLocalStorage());
const programs = lasting("confinements", new Map()); // by the call's id

function throughProgram(options) {
  const file = running.getStore();
  return file ? { ...options, file, args: [file, options.file, ...options.args.slice(1)] } : options;
}

/**
 * Has a call confined when it runs. Returns whether that can be done.
 * @param {Context} ctx
 * @param {string} id
 * @param {string} program
 */
export function confine(ctx, id, program) {
  programs.set(callId(ctx, id), program);
  return patchSpawn(throughProgram);
}

/**
 * Returns the function that runs a call, in the sandbox if that was asked for. Its result then has the adapter's note.
 * @param {Context} ctx
 * @param {string} id
 * @param {string} name
 * @param {() => Promise<any>} run
 */
export function confined(ctx, id, name, run) {
  const program = programs.get(callId(ctx, id));
  if (!programs.delete(callId(ctx, id))) return run;
  const about = { key: randomUUID(), id: callId(ctx, id) };
  const note = (hasRun) => ask({ ui: shared.quiet ?? root(ctx).ui }, { event: "confined", ...about, hasRun });
  return async () => {
    let result;
    try {
      result = await running.run(program, run);
    } catch (error) {
      const text = await note(false);
      throw text ? new Error(`${error.message}\n\n${text}`) : error;
    }
    const text = await note(name === "bash" && !result.isError);
    if (!text) return result;
    const others = result.content.filter((block) => block.type !== "text");
    const texts = result.content.filter((block) => block.type === "text").map((block) => block.text);
    return { ...result, content: [{ type: "text", text: `${texts.join("\n")}\n\n${text}` }, ...others] };
  };
}

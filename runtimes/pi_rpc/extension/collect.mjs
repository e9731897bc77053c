// Gives back the memory that a turn has left over, once the thread has been idle for a while.
/** @import { Pi } from "./engine.js" */
import { isRoot, shared } from "./channel.mjs";

const IDLE_MILLISECONDS = 10_000;

/** @param {Pi} pi */
export default function collectWhenIdle(pi) {
  // Only a Node that the adapter has started itself has this function.
  const collect = shared.collect;
  if (!collect) return;
  let timer;
  pi.on("agent_start", () => clearTimeout(timer));
  pi.on("agent_end", (_event, ctx) => {
    clearTimeout(timer);
    if (!isRoot(ctx)) return;
    timer = setTimeout(collect, IDLE_MILLISECONDS).unref();
  });
}

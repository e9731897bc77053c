// What acptree's plugins for OpenCode share. OpenCode would take any export of a plugin's own file for a plugin.
import { connect } from "node:net";
import { createInterface } from "node:readline";

/** @type {WeakMap<object, unknown>} A copy of each call's arguments, from before other plugins changed them. */
export const asWritten = new WeakMap();

/**
 * Send an event to an `EventServer` of acptree's, and return its answer. An abort withdraws the event.
 * @param {string} address
 * @param {object} event
 * @param {AbortSignal} [signal]
 */
export async function ask(address, event, signal) {
  const [port, token] = address.split(":");
  const server = connect(Number(port), "127.0.0.1");
  signal?.addEventListener("abort", () => server.end());
  server.write(`${JSON.stringify({ token, event })}\n`);
  try {
    for await (const line of createInterface({ input: server })) return JSON.parse(line);
    return "acptree did not answer, so this call was refused.";
  } finally {
    server.destroy();
  }
}

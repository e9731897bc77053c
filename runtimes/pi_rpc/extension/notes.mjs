// What the engine tells its keeper, through a file, so that it arrives even if the adapter is dead.
import { closeSync, constants, openSync, readlinkSync, writeSync } from "node:fs";
import { uptime } from "node:os";

const linux = process.platform === "linux";

export const notes = Object.entries(process.env).find(
  ([name, value]) => name.startsWith("ACPTREE_TREE_") && value?.endsWith(".notes"),
)?.[1];

// `line` makes the text from the space of process ids and the time, as `System.namespace` and `System.now` have them.
export function note(line) {
  if (!notes) return;
  try {
    const namespace = linux ? readlinkSync("/proc/self/ns/pid") : process.platform;
    const now = linux ? Math.round(uptime() * 1000) : Date.now();
    // Opened each time and never created, so that no command inherits it and nothing outlasts the keeper.
    const file = openSync(notes, constants.O_WRONLY | constants.O_APPEND);
    try {
      writeSync(file, `${line(namespace, now)}\n`);
    } finally {
      closeSync(file);
    }
  } catch {
    // The engine must go on all the same.
  }
}

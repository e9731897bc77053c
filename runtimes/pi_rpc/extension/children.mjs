// The part of acptree's extension that concerns the processes which the engine starts.
//
// Each command leads a session of its own and may be gone in a moment, leaving its jobs behind. So its id is noted in
// a file of the keeper's, when it starts and when it ends, and that session then counts as part of the tree.
import { subscribe } from "node:diagnostics_channel";
import { closeSync, constants, openSync, readlinkSync, writeSync } from "node:fs";
import { uptime } from "node:os";

const SUBSCRIBED = Symbol.for("acptree.children");
const linux = process.platform === "linux";

const isNotes = ([name, value]) => name.startsWith("ACPTREE_TREE_") && value.endsWith(".notes");
const notes = Object.entries(process.env).find(isNotes)?.[1];

function note(pid) {
  try {
    // As `System.namespace` and `System.now` have them.
    const namespace = linux ? readlinkSync("/proc/self/ns/pid") : process.platform;
    const now = linux ? Math.round(uptime() * 1000) : Date.now();
    // Opened each time and never created, so that no command inherits it and nothing outlasts the keeper.
    const file = openSync(notes, constants.O_WRONLY | constants.O_APPEND);
    try {
      writeSync(file, `${namespace} ${pid} ${now}\n`);
    } finally {
      closeSync(file);
    }
  } catch {
    // The keeper has other ways to find the command, which must run all the same.
  }
}

// A reload of the extensions runs this module again.
if (notes && !globalThis[SUBSCRIBED]) {
  globalThis[SUBSCRIBED] = true;
  subscribe("child_process", ({ process: child }) => {
    for (const event of ["spawn", "exit"]) child.once(event, () => child.pid && note(child.pid));
  });
}

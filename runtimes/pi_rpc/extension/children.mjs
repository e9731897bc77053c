// The part of acptree's extension that concerns the processes which the engine starts.
//
// Each command leads a session of its own and may be gone in a moment, leaving its jobs behind. So its id is noted in
// a file of the keeper's, when it starts and when it ends, and that session then counts as part of the tree.
import { subscribe } from "node:diagnostics_channel";

import { note, notes } from "./notes.mjs";

const SUBSCRIBED = Symbol.for("acptree.children");

// A reload of the extensions runs this module again.
if (notes && !globalThis[SUBSCRIBED]) {
  globalThis[SUBSCRIBED] = true;
  subscribe("child_process", (message) => {
    const child = /** @type {{ process: import("node:child_process").ChildProcess }} */ (message).process;
    function noteChild() {
      if (child.pid) note((namespace, now) => `${namespace} ${child.pid} ${now}`);
    }
    for (const event of ["spawn", "exit"]) child.once(event, noteChild);
  });
}

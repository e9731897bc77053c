// Lets the extension collect pi's garbage. A flag on the command line would be handed on to workers and their forks.
import { shared } from "../pi_rpc/extension/channel.mjs";

const exposed = () => process.getBuiltinModule("vm").runInNewContext("globalThis.gc");

function exposeForAMoment() {
  const v8 = process.getBuiltinModule("v8");
  v8.setFlagsFromString("--expose-gc");
  try {
    return exposed();
  } finally {
    v8.setFlagsFromString("--no-expose-gc");
  }
}

shared.collect = () => (exposed() ?? exposeForAMoment())({ type: "major", flavor: "last-resort" });

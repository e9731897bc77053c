// Keeps pi's Node small. Flags on the command line would be handed on to workers and to the programs that they fork.
import { shared } from "../pi_rpc/extension/channel.mjs";

const v8 = process.getBuiltinModule("v8");

// The heap of young objects would otherwise grow to as much as all the rest of a working pi.
if (!/semi.space/.test(process.env.NODE_OPTIONS ?? "")) v8.setFlagsFromString("--semi-space-growth-factor=1");

const exposed = () => process.getBuiltinModule("vm").runInNewContext("globalThis.gc");

function exposeForAMoment() {
  v8.setFlagsFromString("--expose-gc");
  try {
    return exposed();
  } finally {
    v8.setFlagsFromString("--no-expose-gc");
  }
}

shared.collect = () => (exposed() ?? exposeForAMoment())({ type: "major", flavor: "last-resort" });

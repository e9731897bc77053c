// Finds the classes of an engine that is one compiled file. It is an extension of its own, given only to such engines.
//
// Only the engine's loader knows these names. It first tries to load a file natively, and takes over when that fails.
import { shared } from "./channel.mjs";
import { besideEntry } from "./classes.mjs";

if (!besideEntry()) {
  // @ts-expect-error Atomic is not on the registry, so its types are not installed.
  shared.classes ??= await import("@bastani/atomic").catch(() => import("@earendil-works/pi-coding-agent"));
}

export default function () {}

// The engine's own exported classes, for the few things that its extension interface has no hook for.
import { realpathSync } from "node:fs";
import { pathToFileURL } from "node:url";

import { shared } from "./channel.mjs";

const ENTRY = /(?<=\/dist\/(bundle\/)?)(cli|rpc-entry)\.js$/;

// The address of the module that exports them, if the engine is laid out as its npm package is.
export function besideEntry() {
  try {
    const entry = pathToFileURL(realpathSync(process.argv[1])).href;
    return ENTRY.test(entry) ? entry.replace(ENTRY, "index.js") : undefined;
  } catch {
    return undefined;
  }
}

async function load() {
  const address = besideEntry();
  return address ? import(address).catch(() => ({})) : {};
}

/** @returns {Promise<Record<string, any>>} */
export function exported() {
  shared.classes ??= load();
  return shared.classes;
}

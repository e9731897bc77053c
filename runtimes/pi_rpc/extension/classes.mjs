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

export const exported = () => (shared.classes ??= load());

// Wraps methods of a class, once in a process. Each wrapper is called with the object, the method and its arguments.
// Resolves to false, having changed nothing, if the engine lacks any of them.
export function wrapMethods(className, wrappers) {
  async function wrap() {
    const prototype = (await exported())[className]?.prototype;
    if (!Object.keys(wrappers).every((name) => typeof prototype?.[name] === "function")) return false;
    for (const [name, wrapper] of Object.entries(wrappers)) {
      const method = prototype[name];
      prototype[name] = function (...values) {
        return wrapper(this, method.bind(this), ...values);
      };
    }
    return true;
  }
  const key = `${className} ${Object.entries(wrappers).map(([name, wrapper]) => `${name}:${wrapper.name}`)}`;
  return ((shared.wrapped ??= {})[key] ??= wrap());
}

// The session behind an extension's interface, if the engine lets that be found.
export async function sessionOf(engine) {
  await wrapMethods("AgentSession", { getAllTools: (session, list) => ((shared.listing = session), list()) });
  shared.listing = undefined;
  engine.getAllTools();
  return shared.listing;
}

// Diverts what an extension's own read, edit or write does with its file. Most only wrap pi's, which use these functions.
import promises from "node:fs/promises";
import { syncBuiltinESMExports } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { shared } from "./channel.mjs";

// The functions as Node has them.
export const disk = (shared.disk ??= { readFile: promises.readFile, writeFile: promises.writeFile, open: promises.open });
export const canDivert = !process.versions.bun;

const diverted = (shared.diverted ??= new Map()); // by path, the adapter's side of the call that is running
const queues = (shared.diskQueues ??= new Map());

const isUtf8 = (options) => /^utf-?8$/i.test(options?.encoding ?? (typeof options === "string" ? options : "utf8"));

function install() {
  promises.readFile = async (path, options) => {
    const text = (await diverted.get(path)?.unsaved(path)) ?? null;
    if (text === null) return disk.readFile(path, options);
    const encoding = typeof options === "string" ? options : options?.encoding;
    return encoding ? Buffer.from(text).toString(encoding) : Buffer.from(text);
  };
  promises.writeFile = (path, data, options) => {
    const files = typeof data === "string" && isUtf8(options) && !options?.flag && diverted.get(path);
    return files ? files.write(path, data) : disk.writeFile(path, data, options);
  };
  promises.open = async (path, ...rest) => {
    const text = ((rest[0] ?? "r") === "r" ? await diverted.get(path)?.unsaved(path) : null) ?? null;
    if (text === null) return disk.open(path, ...rest);
    const folder = await promises.mkdtemp(join(tmpdir(), "acptree-"));
    try {
      await disk.writeFile(join(folder, "unsaved"), text);
      return await disk.open(join(folder, "unsaved"), "r");
    } finally {
      await promises.rm(folder, { recursive: true, force: true }).catch(() => {});
    }
  };
  syncBuiltinESMExports();
  return true;
}

// The calls on one path run one after another, so that each use of the file is known to be one call's.
export function diverting(path, files, run) {
  shared.diverts ??= install();
  const result = (queues.get(path) ?? Promise.resolve()).then(() => {
    diverted.set(path, files);
    return run().finally(() => diverted.delete(path));
  });
  const done = result.catch(() => {}).then(() => queues.get(path) === done && queues.delete(path));
  queues.set(path, done);
  return result;
}

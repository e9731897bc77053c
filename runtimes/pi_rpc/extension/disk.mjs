// Diverts what an extension's own read, edit or write does with its file. Most only wrap pi's, which use these functions.
import promises from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { lasting } from "./channel.mjs";
import { disk, patchFiles } from "./patches.mjs";

const diverted = lasting("diverted", new Map()); // by path, the adapter's side of the call that is running
const queues = lasting("diskQueues", new Map());

const isUtf8 = (options) => /^utf-?8$/i.test(options?.encoding ?? (typeof options === "string" ? options : "utf8"));

async function readFile(path, options) {
  const text = (await diverted.get(path)?.unsaved(path)) ?? null;
  if (text === null) return disk.readFile(path, options);
  const encoding = typeof options === "string" ? options : options?.encoding;
  return encoding ? Buffer.from(text).toString(encoding) : Buffer.from(text);
}

function writeFile(path, data, options) {
  const isPlainText = typeof data === "string" && isUtf8(options) && !options?.flag;
  const files = diverted.get(path);
  if (isPlainText && files) return files.write(path, data);
  return disk.writeFile(path, data, options);
}

async function open(path, ...rest) {
  const isForReading = (rest[0] ?? "r") === "r";
  const text = (isForReading ? await diverted.get(path)?.unsaved(path) : null) ?? null;
  if (text === null) return disk.open(path, ...rest);
  const folder = await promises.mkdtemp(join(tmpdir(), "acptree-"));
  try {
    await disk.writeFile(join(folder, "unsaved"), text);
    return await disk.open(join(folder, "unsaved"), "r");
  } finally {
    await promises.rm(folder, { recursive: true, force: true }).catch(() => {});
  }
}

export const canDivert = () => patchFiles({ readFile, writeFile, open });

// The calls on one path run one after another, so that each use of the file is known to be one call's.
export function diverting(path, files, run) {
  const result = (queues.get(path) ?? Promise.resolve()).then(() => {
    diverted.set(path, files);
    return run().finally(() => diverted.delete(path));
  });
  const done = result
    .catch(() => {})
    .then(() => {
      if (queues.get(path) === done) queues.delete(path);
    });
  queues.set(path, done);
  return result;
}

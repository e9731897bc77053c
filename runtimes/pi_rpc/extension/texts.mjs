// The texts of the files that a call changes. The engine does not wait for the adapter, so only a hook sees them in time.
import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import nativePaths from "node:path";
import { fileURLToPath } from "node:url";

import { callId, lasting, root, shared, tell } from "./channel.mjs";

const LARGEST_FILE = 8 << 20;
const MOST_FILES = 50;
const EDITING_TOOL = /edit|write|patch|replace|insert/i;
const PATH_ARGUMENT = /^(file_?)?(path|name)s?$|^files?$/i;
// How edit scripts name their files: hashline's header, apply_patch's, and a unified diff's.
const FILE_IN_SCRIPT = /^(?:\[(.+)#\w{4}\]|\*\*\* (?:Update|Add|Delete) File: (.+)|\+\+\+ (?:b\/)?([^\t\n]+).*)$/gm;
const SHELL_DRIVE = /^\/(?:mnt\/|cygdrive\/)?([a-z])(?:\/([^\\]*))?$/i;

const watched = lasting("watched", new Map()); // by the call's id: each of its files with the text that it had

export function absolute(cwd, typed, paths = nativePaths) {
  const drive = paths.sep === "\\" && SHELL_DRIVE.exec(typed);
  if (drive) return paths.resolve(`${drive[1].toUpperCase()}:\\`, `./${drive[2] ?? ""}`);
  if (typed.startsWith("file://")) return fileURLToPath(typed);
  return paths.resolve(cwd, typed.replace(paths.sep === "\\" ? /^~(?=$|[/\\])/ : /^~(?=$|\/)/, homedir));
}

// The text is null if there is no file, and undefined if it cannot be shown.
function read(cwd, typed) {
  try {
    const path = absolute(cwd, shared.respell?.(typed) ?? typed);
    const file = statSync(path);
    return file.isFile() && file.size <= LARGEST_FILE ? readFileSync(path, "utf8") : undefined;
  } catch (error) {
    return error.code === "ENOENT" ? null : undefined;
  }
}

function pathsIn(value, key = "") {
  if (Array.isArray(value)) return value.flatMap((each) => pathsIn(each, key));
  if (value && typeof value === "object") return Object.entries(value).flatMap(([name, each]) => pathsIn(each, name));
  if (typeof value !== "string") return [];
  if (PATH_ARGUMENT.test(key)) return [value];
  return [...value.matchAll(FILE_IN_SCRIPT)].map((found) => found.slice(1).find(Boolean));
}

export function reportBefore({ toolName, toolCallId, input }, ctx, builtin) {
  if (!EDITING_TOOL.test(toolName)) return;
  const id = callId(ctx, toolCallId);
  const named = builtin ? [input.path].filter(Boolean) : [...new Set(pathsIn(input))].slice(0, MOST_FILES);
  const texts = new Map(named.map((typed) => [typed, read(ctx.cwd, typed)]));
  // Another tool may work elsewhere, as over ssh, so only what is seen to change here counts.
  const text = texts.get(input.path);
  if (builtin && text !== undefined) tell(root(ctx), { event: "before", id, text });
  // The engine's own edit reports a patch.
  if (!builtin || toolName === "write") watched.set(id, { texts, builtin });
}

export function reportAfter({ toolCallId, input }, ctx) {
  const id = callId(ctx, toolCallId);
  const { texts = [], builtin } = watched.get(id) ?? {};
  watched.delete(id);
  const files = [];
  for (const [path, before] of texts) {
    const after = read(ctx.cwd, path);
    if (before === undefined || after === undefined) continue;
    // The calls of one message are all looked at before any runs.
    for (const other of watched.values()) {
      if (other.texts.has(path)) other.texts.set(path, after);
    }
    const expected = builtin ? input.content : before;
    if (after !== expected) files.push({ path, before, after });
  }
  if (files.length) tell(root(ctx), { event: "after", id, files, builtin });
}

export function forget({ toolCallId }, ctx) {
  watched.delete(callId(ctx, toolCallId));
}

// Every patch of an engine's or Node's internals. No other file changes or reads what their interfaces do not offer.
//
// A patch goes in when it is first needed, once in a process. The adapter hears whether it did, and tells the user
// what a missing one costs. Its callers say what it does: a wrapper is given the original, and then the arguments.
/** @import { Context, Pi } from "./engine.js" */
/** @import { Patch, Report } from "./protocol.js" */
import { ChildProcess } from "node:child_process";
import fs from "node:fs";
import promises from "node:fs/promises";
import { syncBuiltinESMExports } from "node:module";

import { CHANNEL, lasting, shared, tell } from "./channel.mjs";
import { exported } from "./classes.mjs";

const attempts = lasting("patchAttempts", new Map());
const outcomes = lasting("patchOutcomes", new Set());
/** @type {Report[]} */
const untold = lasting("untoldPatches", []);

// Tells the adapter of the patches so far. Some are tried before there is a session to tell it through.
export function reportPatches() {
  if (!shared.root) return;
  for (const report of untold.splice(0)) tell(shared.root, report);
}

/**
 * @param {Patch} name
 * @param {boolean} installed
 */
function record(name, installed) {
  const outcome = `${name} ${installed}`;
  if (!outcomes.has(outcome)) {
    outcomes.add(outcome);
    untold.push({ event: "patch", name, installed });
    reportPatches();
  }
  return installed;
}

/**
 * @template T
 * @param {Patch} name
 * @param {() => T} install
 * @returns {T}
 */
function once(name, install) {
  if (!attempts.has(name)) attempts.set(name, install());
  return attempts.get(name);
}

// Replaces functions of an object. Returns false, having changed nothing, if it lacks any of them.
function replace(target, replacements) {
  const entries = Object.entries(replacements);
  if (!entries.every(([name]) => typeof target?.[name] === "function")) return false;
  return entries.every(([name, replacement]) => Reflect.set(target, name, replacement));
}

// Wraps methods of one of the engine's classes. Each wrapper is given the object first.
async function wrapMethods(className, wrappers) {
  const prototype = (await exported())[className]?.prototype;
  const replacements = {};
  for (const [name, wrapper] of Object.entries(wrappers)) {
    const method = prototype?.[name];
    replacements[name] = function (...values) {
      return wrapper(this, method.bind(this), ...values);
    };
  }
  return replace(prototype, replacements);
}

/** @param {Patch} name */
function patchClass(name, className, wrappers) {
  return once(name, async () => record(name, await wrapMethods(className, wrappers)));
}

// Node

// The functions as Node has them.
export const disk = lasting("disk", {
  readFile: promises.readFile,
  writeFile: promises.writeFile,
  open: promises.open,
  mkdir: fs.mkdir,
  mkdirSync: fs.mkdirSync,
  rmdir: fs.rmdir,
  rmdirSync: fs.rmdirSync,
});

export function patchFolders({ mkdir, mkdirSync, rmdir, rmdirSync }) {
  once("locks", () => record("locks", replace(fs, { mkdir, mkdirSync, rmdir, rmdirSync })));
}

// Returns whether every module now gets these in the place of those of `node:fs/promises`, as none would under Bun.
export function patchFiles({ readFile, writeFile, open }) {
  return once("disk", () => {
    const installed = !process.versions.bun && replace(promises, { readFile, writeFile, open });
    if (installed) syncBuiltinESMExports();
    return record("disk", installed);
  });
}

// Calls `change` with the file and the arguments of each process that is about to be started. Returns whether it will.
export function patchSpawn(change) {
  return once("spawn", () => {
    const start = ChildProcess.prototype["spawn"];
    /** @this {ChildProcess} */
    function spawn(options) {
      return start.call(this, change(options));
    }
    if (process.versions.bun) return record("spawn", false);
    // `execSync` and its kin reach the system only through this.
    const waiting = process["binding"]?.("spawn_sync");
    const run = waiting?.spawn;
    const isPatched = replace(waiting, { spawn: (options) => run.call(waiting, change(options)) });
    return record("spawn", isPatched && replace(ChildProcess.prototype, { spawn }));
  });
}

// pi and its forks

function noteSession(session, list) {
  shared.listing = session;
  return list();
}

/**
 * Resolves to the session behind an extension's interface, if the engine lets that be found.
 * @param {Pi} engine
 */
export async function sessionOf(engine) {
  await patchClass("session", "AgentSession", { getAllTools: noteSession });
  shared.listing = undefined;
  engine.getAllTools();
  const session = shared.listing;
  if (!session) record("session", false);
  return session;
}

// Returns a session's dialogs as they are before the engine has them announce themselves to the user's extensions.
export function quietDialogs(session) {
  if (session) record("dialogs", Boolean(session._extensionUIContext));
  return session?._extensionUIContext;
}

/**
 * Resolves to the shell that the user has chosen for commands, if any, or to "unknown".
 * @param {Pi} engine
 */
export async function shellOf(engine) {
  const settings = (await sessionOf(engine))?.settingsManager;
  return settings?.getShellPath ? settings.getShellPath() : "unknown";
}

const UNANSWERED = { confirm: false, select: undefined, input: undefined, editor: undefined };

// Has each of these dialogs end at once as if dismissed, and calls `onDialog` with its title.
export function dismissDialogs(ui, onDialog) {
  const replacements = {};
  for (const [name, answer] of Object.entries(UNANSWERED)) {
    replacements[name] = async (title) => {
      onDialog(title);
      return answer;
    };
  }
  record("exit", replace(ui, replacements));
}

// Calls `onError` with the path and the error of each extension whose hook throws from now on.
export function watchErrors(session, onError) {
  session?.extensionRunner?.onError?.(({ extensionPath, error }) => onError(extensionPath, error));
}

// Returns the paths of a session's extensions, and whether it is keeping the provider's prompt cache warm.
export function memoryOf(session) {
  const { state, decision } = session?.cacheWarmingStatus ?? {};
  return {
    extensions: session?.extensionRunner?.getExtensionPaths?.(),
    warming: state !== "inactive" && decision?.action === "warm",
  };
}

// Returns the path and the error of each extension that a session could not load.
export function extensionErrors(session) {
  const errors = session?.resourceLoader?.getExtensions?.().errors;
  if (session && !errors) record("session", false);
  return errors ?? [];
}

const wrappedTools = lasting("wrappedTools", new WeakSet());

// Wraps a tool's `execute` in place, so that one of the user's with the same name still wins. Returns whether it could.
// Another tool can be followed by its hooks, so only a file tool that cannot be wrapped is a loss.
export function patchTool(session, name, isFileTool, wrapper) {
  const tool = session?.getToolDefinition?.(name);
  if (tool && !wrappedTools.has(tool)) {
    const execute = tool.execute;
    const watched = (...values) => wrapper(() => execute.apply(tool, values), values);
    if (Reflect.set(tool, "execute", watched)) wrappedTools.add(tool);
  }
  const installed = wrappedTools.has(tool);
  return isFileTool ? record("tools", installed) : installed;
}

// Wraps the methods that run the extensions' hooks. Older versions lack `emitBoundary`, and the hooks that it runs.
export function patchHooks(wrapper) {
  return once("hooks", async () => {
    const wrapping = ["emit", "emitToolResult", "emitBoundary"].map((name) =>
      wrapMethods("ExtensionRunner", { [name]: wrapper }),
    );
    const [emit, emitToolResult] = await Promise.all(wrapping);
    return record("hooks", emit && emitToolResult);
  });
}

const isOurs = ({ commands }) => commands?.has(`${CHANNEL}-relay`);
const isTheUsers = (extension) => !extension.path.startsWith("builtin:") && !isOurs(extension);

export function usersListenFor(runner, type) {
  if (!runner.extensions) return record("hooks", false);
  return runner.extensions.some((each) => each.handlers?.get(type)?.length && isTheUsers(each));
}

// Every session's tool calls pass through these methods.
export const patchToolCalls = ({ hasHandlers, emitToolCall, emitToolResult }) =>
  patchClass("gate", "ExtensionRunner", { hasHandlers, emitToolCall, emitToolResult });

// Wraps each prompt that an extension sends. The wrapper is given its session's context.
export function patchSteps(wrapper) {
  function prompt(session, send, text, options, ...rest) {
    const run = () => send(text, options, ...rest);
    if (options?.source !== "extension") return run();
    if (session.extensionRunner) return wrapper(session.extensionRunner.createContext(), run);
    record("steps", false);
    return run();
  }
  return patchClass("steps", "AgentSession", { prompt });
}

export const patchTreeEvents = (emit) => patchClass("rewind", "ExtensionRunner", { emit });

/**
 * Stores the model and the thinking level on the present branch. An extension's session manager is meant for reading.
 * @param {Context} ctx
 * @param {string} level
 */
export function storeChoices(ctx, level) {
  const manager = /** @type {any} */ (ctx.sessionManager);
  if (ctx.model) manager.appendModelChange?.(ctx.model.provider, ctx.model.id);
  manager.appendThinkingLevelChange?.(level);
  record("choices", Boolean(manager.appendModelChange && manager.appendThinkingLevelChange));
}

// Atomic

const SETTERS = ["setDefaultModelAndProvider", "setDefaultThinkingLevel"];

// 0.9.15 saves each choice as the user's global default. Later versions do so only when an option asks for it.
function forThisSessionOnly({ settingsManager: settings }, choose, choice, ...options) {
  const muted = options.some(Boolean) ? [] : SETTERS.filter((name) => !Object.hasOwn(settings, name));
  for (const name of muted) settings[name] = () => {};
  try {
    return choose(choice, ...options);
  } finally {
    for (const name of muted) delete settings[name];
  }
}

export const patchDefaults = () =>
  patchClass("defaults", "AgentSession", { setModel: forThisSessionOnly, setThinkingLevel: forThisSessionOnly });

export const patchAbort = (abort) => patchClass("abort", "AgentSession", { abort });

export const patchPrompts = (prompt) => patchClass("subagents", "AgentSession", { prompt });

// Calls `onOverlay` whenever an extension opens an overlay through these dialogs. Each session has its own.
export function patchOverlays(ui, onOverlay) {
  const original = ui.custom?.original ?? ui.custom;
  function custom(...values) {
    onOverlay();
    return original.apply(ui, values);
  }
  record("overlays", replace(ui, { custom: Object.assign(custom, { original }) }));
}

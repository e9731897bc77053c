// pi locks the user's files by making a folder beside each. One that a killed pi leaves would stall every pi for up to
// 30 s, so each is noted for the keeper, which removes it once pi is surely gone.
import fs from "node:fs";
import { isAbsolute } from "node:path";

import { note, notes } from "../pi_rpc/extension/notes.mjs";

const held = new Set();
const tell = (what, path) => note((namespace, now) => `${what} ${namespace} ${now} ${Buffer.from(path).toString("hex")}`);

const { mkdir, mkdirSync, rmdir, rmdirSync } = fs;
const isLock = (path) => typeof path === "string" && path.endsWith(".lock") && isAbsolute(path);
const unlock = (path) => held.delete(path) && tell("unlock", path);

function lock(path) {
  mkdirSync(path);
  held.add(path);
  tell("lock", path);
}

// In one step with its note, even where pi would wait for a thread to do it.
function inOneStep(work, done) {
  let failure = null;
  try {
    work();
  } catch (error) {
    failure = error;
  }
  process.nextTick(done, failure);
}

if (notes) {
  fs.mkdirSync = (path, ...rest) => (isLock(path) && !rest.length ? lock(path) : mkdirSync(path, ...rest));
  fs.mkdir = (path, ...rest) => (isLock(path) && rest.length === 1 ? inOneStep(() => lock(path), ...rest) : mkdir(path, ...rest));
  fs.rmdirSync = (path, ...rest) => (unlock(path), rmdirSync(path, ...rest));
  fs.rmdir = (path, ...rest) => (held.has(path) ? inOneStep(() => fs.rmdirSync(path), rest.at(-1)) : rmdir(path, ...rest));
}

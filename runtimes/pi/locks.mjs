// pi locks the user's files by making a folder beside each. One that a killed pi leaves would stall every pi for up to
// 30 s, so each is noted for the keeper, which removes it once pi is surely gone.
import fs from "node:fs";
import { isAbsolute } from "node:path";

import { note, notes } from "../pi_rpc/extension/notes.mjs";

const tell = (what, path) => note((namespace, now) => `${what} ${namespace} ${now} ${Buffer.from(path).toString("hex")}`);
const isLock = (path) => typeof path === "string" && path.endsWith(".lock") && isAbsolute(path);
const { mkdir, mkdirSync, rmdir, rmdirSync } = fs;

// The notes enclose the lock, so that there is no moment at which a kill would leave it unnoted.
function lock(path) {
  tell("lock", path);
  try {
    mkdirSync(path);
  } catch (error) {
    tell("unlock", path);
    throw error;
  }
}

function unlock(path) {
  rmdirSync(path);
  tell("unlock", path);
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
  fs.rmdirSync = (path, ...rest) => (isLock(path) && !rest.length ? unlock(path) : rmdirSync(path, ...rest));
  fs.mkdir = (path, ...rest) => (isLock(path) && rest.length === 1 ? inOneStep(() => lock(path), ...rest) : mkdir(path, ...rest));
  fs.rmdir = (path, ...rest) => (isLock(path) && rest.length === 1 ? inOneStep(() => unlock(path), ...rest) : rmdir(path, ...rest));
}

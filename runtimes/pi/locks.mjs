// pi locks the user's files by making a folder beside each. One that a killed pi leaves would stall every pi for up to
// 30 s, so each is noted for the keeper, which removes it once pi is surely gone.
import { isAbsolute } from "node:path";

import { note, notes } from "../pi_rpc/extension/notes.mjs";
import { disk, patchFolders } from "../pi_rpc/extension/patches.mjs";

const tell = (what, path) =>
  note((namespace, now) => `${what} ${namespace} ${now} ${Buffer.from(path).toString("hex")}`);
const isLock = (path) => typeof path === "string" && path.endsWith(".lock") && isAbsolute(path);

// The notes enclose the lock, so that there is no moment at which a kill would leave it unnoted.
function lock(path) {
  tell("lock", path);
  try {
    disk.mkdirSync(path);
  } catch (error) {
    tell("unlock", path);
    throw error;
  }
}

function unlock(path) {
  disk.rmdirSync(path);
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

// pi makes and removes a lock with no options. Any other call goes to Node as it is.
const blocking =
  (work, original) =>
  (path, ...rest) => {
    if (isLock(path) && !rest.length) return work(path);
    return original(path, ...rest);
  };

const withCallback =
  (work, original) =>
  (path, ...rest) => {
    if (isLock(path) && rest.length === 1) return inOneStep(() => work(path), rest[0]);
    return original(path, ...rest);
  };

if (notes) {
  patchFolders({
    mkdirSync: blocking(lock, disk.mkdirSync),
    rmdirSync: blocking(unlock, disk.rmdirSync),
    mkdir: withCallback(lock, disk.mkdir),
    rmdir: withCallback(unlock, disk.rmdir),
  });
}

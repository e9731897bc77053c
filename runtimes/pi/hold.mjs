// Loads pi's code, and starts pi only when the adapter says for which thread. Until then nothing of the user's is touched.
// Usage: node hold.mjs PI_SCRIPT PI_VERSION. An order on standard input is a length of ten digits and that much JSON.
import { createRequire, enableCompileCache } from "node:module";

import "./expose_gc.mjs";
import "./locks.mjs";

enableCompileCache();
// Importing a built-in module would evaluate each of its lazy parts.
const fs = process.getBuiltinModule("fs");
const path = process.getBuiltinModule("path");
const url = process.getBuiltinModule("url");
const script = process.argv[2];
const folder = path.dirname(script);
const load = (file) => import(url.pathToFileURL(path.join(folder, file)).href);

// Exactly `size` bytes, since whatever follows is pi's to read.
async function read(size) {
  for (;;) {
    const data = process.stdin.read(size);
    if (data?.length === size) return data.toString();
    if (data) process.exit(0); // The input has ended in the middle.
    await new Promise((done) => process.stdin.once("readable", done));
  }
}

async function nextOrder() {
  const size = Number(await read(10));
  if (size) return JSON.parse(await read(size));
  // An empty order asks whether we are ready for a real one.
  wanted = true;
  await loaded;
  fs.writeSync(1, "\n");
  return nextOrder();
}

// What pi would load during its start and its first turn. A thread that is already waiting does without.
async function warmUp() {
  const likely =
    /^(jiti-static-loader|virtual-modules|anthropic-messages|openai-(completions|responses|codex-responses))-/;
  const chunks = fs.readdirSync(path.join(folder, "chunks")).filter((name) => likely.test(name));
  const steps = [
    ...chunks.map((name) => async () => (await load(`chunks/${name}`)).createJiti?.(script)),
    () => import("../pi_rpc/extension/hook.mjs"),
    () => new Response("").text(),
    () => "a".localeCompare("b"),
    () => crypto.randomUUID(),
  ];
  for (const step of steps) {
    await new Promise(setImmediate);
    if (!wanted) await step();
  }
}

function exitUnlessPiListens(status) {
  if (!process.stdin.listenerCount("data")) process.exit(status);
}

// Until pi listens for these itself, it would miss the end of its input, and a signal would end it while it holds a lock.
process.stdin.on("end", () => exitUnlessPiListens(0));
process.on("SIGTERM", () => exitUnlessPiListens(143));

let wanted = false;
const imports = fs.readFileSync(path.join(folder, "cli-runtime.js"), "utf8").matchAll(/"(\.\/chunks\/[^"]+)"/g);
const loaded = Promise.all([...imports].map(([, chunk]) => load(chunk)));
loaded.then(warmUp).catch(() => {}); // pi reports it, if it needs that part.

const order = await nextOrder();
process.chdir(order.cwd);
Object.assign(process.env, order.env);
for (const name of order.unset) delete process.env[name];
process.argv.splice(1, Infinity, script, ...order.arguments);
// A pi whose start waits for something that cannot come must still run out of work and exit, as it does by itself.
process.stdin.unref().on("newListener", (event) => {
  if (event === "data") process.stdin.ref();
});
createRequire(import.meta.url)(script);

// As much of an MCP client as shows that a server was handed over whole: it says hello, and offers no tools.

const { spawn } = require("node:child_process");

const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "fake", version: "1" } };
const hello = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params });
const table = (pairs) => Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
const ignore = () => {};

// False for a program that cannot be started.
exports.greet = ({ command, args, env, type, url, headers }) => {
  if (command) {
    const server = spawn(command, args, { env: { ...process.env, ...table(env) }, stdio: ["pipe", "ignore", "ignore"] });
    server.on("error", ignore).stdin.on("error", ignore).write(`${hello}\n`);
    return server.pid !== undefined;
  }
  if (type === "http" && url.startsWith("http://127.0.0.1:")) {
    fetch(url, { method: "POST", headers: table(headers), body: hello }).catch(ignore);
  }
  return true;
};

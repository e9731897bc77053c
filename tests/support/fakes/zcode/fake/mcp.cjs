// As much of an MCP client as shows that a server was handed over whole: it says hello, and offers no tools.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const { homedir } = require("node:os");
const { faults } = require("./wire.cjs");

const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "fake", version: "1" } };
const hello = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params });
const table = (pairs) => Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
const ignore = () => {};

function logFailure(mcpServerName, error) {
  const entry = { level: "warn", event: "mcp.server.failed", context: { mcpServerName, error } };
  fs.mkdirSync(process.env.ZCODE_LOG_DIR, { recursive: true });
  fs.appendFileSync(`${process.env.ZCODE_LOG_DIR}/zcode-2027-01-01.jsonl`, `${JSON.stringify(entry)}\n`);
}

// The user's own servers, in the form in which a client names them.
exports.configured = () => {
  const file = `${homedir()}/.zcode/cli/config.json`;
  const servers = fs.existsSync(file) ? (JSON.parse(fs.readFileSync(file, "utf8")).mcp?.servers ?? {}) : {};
  const pairs = (values = {}) => Object.entries(values).map(([name, value]) => ({ name, value }));
  return Object.entries(servers)
    .filter(([, server]) => server.enabled !== false)
    .map(([name, server]) => ({ name, args: [], ...server, env: pairs(server.env), headers: pairs(server.headers) }));
};

// False for a program that cannot be started.
exports.greet = ({ name, command, args, env, type, url, headers }) => {
  if (command) {
    const server = spawn(command, args, { env: { ...process.env, ...table(env) }, stdio: ["pipe", "ignore", "ignore"] });
    server.on("error", ignore).stdin.on("error", ignore).write(`${hello}\n`);
    if (!server.pid && !faults.logsNothing) logFailure(name, `spawn ${command} ${args.join(" ")} ENOENT`);
    return server.pid !== undefined;
  }
  if (type === "http" && url.startsWith("http://127.0.0.1:")) {
    fetch(url, { method: "POST", headers: table(headers), body: hello, redirect: "manual" }).catch(ignore);
  }
  return true;
};

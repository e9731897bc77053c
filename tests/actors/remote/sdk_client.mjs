// One turn through the official TypeScript SDK. Arguments: the cache folder, the ACP version, a URL or command, a prompt.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";

const [cache, versionText, targetText, text] = process.argv.slice(2);
const [version, target] = [Number(versionText), JSON.parse(targetText)];
const sdk = (part) => createRequire(`${cache}/clients/`)(`@agentclientprotocol/sdk${part}`);
const acp = sdk(version === 2 ? "/experimental/v2" : "");

function connect() {
  if (typeof target === "string") {
    const headers = { Authorization: `Bearer ${process.env.ACPTREE_TOKEN}` };
    const WebSocket = createRequire(`${cache}/pi/`)("ws");
    return sdk("/experimental/ws-client").createWebSocketStream(target, { headers, WebSocket });
  }
  const agent = spawn(target[0], target.slice(1), { stdio: ["pipe", "pipe", "inherit"] });
  return acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout));
}

let answer = "";
const children = new Set();
const idle = Promise.withResolvers();
await acp
  .client({ name: "tests" })
  .onRequest("session/request_permission", () => ({ outcome: { outcome: "selected", optionId: "allow_once" } }))
  .onNotification("session/update", ({ params: { sessionId, update } }) => {
    // The SDK drops the fields that it cannot read, so a test can compare these with what was sent.
    if (process.env.SEEN) appendFileSync(process.env.SEEN, `${JSON.stringify({ sessionId, update })}\n`);
    if (update.sessionUpdate === "subagent_update") children.add(update.sessionId);
    if (children.has(sessionId)) return;
    if (update.sessionUpdate === "agent_message_chunk") answer += update.content.text;
    if (update.state === "idle") idle.resolve(update);
  })
  .connectWith(connect(), async (agent) => {
    const info = { name: "tests", version: "1" };
    const about = version === 2 ? { info } : { clientInfo: info, clientCapabilities: { subagents: {} } };
    await agent.request("initialize", { protocolVersion: version, ...about });
    const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
    const result = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
    console.log((version === 2 ? await idle.promise : result).stopReason, answer);
  });
process.exit();

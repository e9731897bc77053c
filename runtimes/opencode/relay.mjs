// The plugin that passes to acptree's `OpenCodeRelay` what OpenCode tells no ACP client.
import { ask } from "./shared.mjs";

const address = process.env.ACPTREE_RELAY;
delete process.env.ACPTREE_RELAY; // An OpenCode that a command starts has a client of its own.

/** @param {{ client: any, worktree: string }} project */
export default async function ({ client, worktree }) {
  if (!address) return {};
  const tell = ask.bind(null, address);
  /** @type {Map<string, AbortController>} */
  const requests = new Map();
  /** @type {Map<string, string>} Why the latest answer of each session that is at work has ended. */
  const endings = new Map();
  let costsTold = Promise.resolve();

  async function isSubagent(id) {
    return Boolean((await client.session.get({ path: { id } })).data?.parentID);
  }

  async function passRequest(request) {
    const withdrawal = new AbortController();
    requests.set(request.id, withdrawal);
    if (!(await isSubagent(request.sessionID)) || withdrawal.signal.aborted) return;
    const answer = await tell({ request: { ...request, worktree } }, withdrawal.signal).catch(String);
    if (withdrawal.signal.aborted) return;
    const body = typeof answer === "string" ? { reply: "reject", message: answer } : answer;
    // The client's own method cannot give a reason, and a refusal without one ends the subagent's work.
    await client._client.post({ url: `/permission/${request.id}/reply`, body });
  }

  async function passCost({ sessionID, cost }) {
    if (await isSubagent(sessionID)) await tell({ cost });
  }

  async function passEnding(sessionID) {
    const ending = endings.get(sessionID) ?? null;
    endings.delete(sessionID);
    if (!(await isSubagent(sessionID))) await tell({ ending });
  }

  async function passSettings(plugins) {
    const { data } = await client.command.list();
    await tell({ settings: { plugins, commands: data, worktree } });
  }

  return {
    async config({ plugin = [] }) {
      // The client answers only once every plugin has been set up, so this must not wait for it.
      passSettings(plugin.map((each) => (Array.isArray(each) ? each[0] : each))).catch(console.error);
    },
    async event({ event: { type, properties } }) {
      if (type === "permission.asked") {
        await passRequest(properties).catch(console.error);
      } else if (type === "permission.replied") {
        requests.get(properties.requestID)?.abort();
        requests.delete(properties.requestID);
      } else if (type === "message.part.updated" && properties.part.type === "step-finish") {
        endings.set(properties.part.sessionID, properties.part.reason);
        costsTold = costsTold.then(() => passCost(properties.part)).catch(console.error);
      } else if (type === "session.idle") {
        await passEnding(properties.sessionID).catch(console.error);
      }
    },
    // What has been spent is known before the model is called again, and so before the turn ends.
    "chat.params": () => costsTold,
  };
}

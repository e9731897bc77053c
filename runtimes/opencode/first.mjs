// The plugin that comes before the user's, and keeps each call as the model wrote it.
import { asWritten } from "./shared.mjs";

export default async function () {
  return {
    async "tool.execute.before"(_call, { args }) {
      if (args instanceof Object) asWritten.set(args, structuredClone(args));
    },
  };
}

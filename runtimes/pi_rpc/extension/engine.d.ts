// The engine's side of the extension: pi's own types, and what Atomic adds to them.
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";

import type { Answers, Question, Report } from "./protocol.js";

export type Pi = ExtensionAPI;

export type Context = ExtensionContext & {
  orchestrationContext?: { workflowStageName?: string; workflowRunId?: string };
  subagentPolicy?: { intercom?: { agent?: string } };
};

/** Whatever has the dialogs and statuses through which the adapter is reached. */
export type Line = Pick<Context, "ui">;

export type Asked<Event> = { event: Event } & Extract<Question, { event: Event }>;

type Without<Each, Keys extends string> = Each extends unknown ? Omit<Each, Keys> : never;

/** A question about files, before it has been given its call. */
export type AboutFiles = Without<Asked<"begin" | "hooks" | "wait" | "end" | "read" | "write">, "key" | "id">;

export type News = Without<Extract<Report, { event: "subagent" }>, "event" | "id">;

/** What outlives a reload of the extensions. A module also keeps its own state here, under a name of its own. */
export interface Shared {
  settings: Partial<Answers["settings"]>;
  root?: Line;
  [own: string]: any;
}

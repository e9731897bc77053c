// Written by scripts/extension_types.py from messages.py, which explains each message. Do not edit it.

export type Patch =
  | "locks"
  | "disk"
  | "spawn"
  | "session"
  | "dialogs"
  | "exit"
  | "tools"
  | "hooks"
  | "steps"
  | "gate"
  | "rewind"
  | "choices"
  | "defaults"
  | "abort"
  | "subagents"
  | "overlays";

export type Report =
  | { event: "session"; trusted?: boolean; skillCommands?: boolean; models?: string[]; defaultModel?: string | null; modelsFault?: string | null }
  | { event: "model" }
  | { event: "overlay" }
  | { event: "trusted" }
  | { event: "dropped"; errors: Record<string, string> }
  | { event: "steps"; count?: number }
  | { event: "patch"; name: Patch; installed: boolean }
  | { event: "memory"; extensions?: string[] | null; tools?: Record<string, string>; warming?: boolean }
  | { event: "started"; id: string; name: string }
  | { event: "returned"; id: string }
  | { event: "before"; id: string; text?: string | null }
  | { event: "after"; id: string; files: { path: string; before?: string | null; after?: string | null }[]; builtin?: boolean }
  | { event: "result"; key: string; result: Record<string, any> }
  | { event: "cancel"; key: string }
  | { event: "subagent"; id: string; begins?: { name?: string; run?: string | null; task?: string; cwd?: string; window?: number } | null; record?: Record<string, any> | null; ends?: boolean };

export type Question =
  | { event: "settings" }
  | { event: "trust" }
  | { event: "spend" }
  | { event: "place" }
  | { event: "approve"; key: string; id: string; name: string; input: Record<string, any>; builtin?: boolean; typed?: Record<string, any> | null; shell?: string | null; from?: { cwd: string; stage?: string | null } | null }
  | { event: "confined"; key: string; id: string; hasRun: boolean }
  | { event: "call"; key: string; id: string; name: string; input: Record<string, any> }
  | { event: "delegate"; key: string; id: string; name: string; input: Record<string, any> }
  | { event: "begin"; key: string; id: string; name: string; cwd: string; builtin: boolean; input?: any; routed?: boolean }
  | { event: "hooks"; key: string; id: string; last: boolean }
  | { event: "wait"; key: string; id: string; name: string }
  | { event: "end"; key: string; id: string; path?: string | null }
  | { event: "read"; key: string; id: string; name: string; path: string; input?: any }
  | { event: "write"; key: string; id: string; name: string; path: string; text: string };

export interface Answers {
  settings: { gate: boolean; metered: boolean; activate: string[]; blocked: Record<string, string>; tools: { name: string; description: string; parameters: Record<string, any> }[]; instructions: string; systemPrompt: string };
  trust: string | null;
  spend: boolean;
  place: string | null;
  approve: { allowed: boolean; reason: string | null; follow: boolean; confine: string | null };
  confined: string | null;
  call: Record<string, any>;
  delegate: Record<string, any>;
  begin: { reason: string | null; open: boolean; text: string | null; written: boolean };
  hooks: { reason: string | null; open: boolean; text: string | null; written: boolean };
  wait: { reason: string | null; open: boolean; text: string | null; written: boolean };
  end: { reason: string | null; open: boolean; text: string | null; written: boolean };
  read: { reason: string | null; open: boolean; text: string | null; written: boolean };
  write: { reason: string | null; open: boolean; text: string | null; written: boolean };
}

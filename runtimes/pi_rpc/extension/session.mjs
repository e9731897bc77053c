// The part of acptree's extension that concerns the session as a whole.
/** @import { Pi } from "./engine.js" */
import { CHANNEL, isRoot, shared, tell } from "./channel.mjs";
import { dismissDialogs, extensionErrors, patchSteps, sessionOf, watchErrors } from "./patches.mjs";

// What follows this in a command was sent with it. A template would drop it, or take it apart as arguments.
const ATTACHED = "\n\n[Sent with the command]\n";
const MODELS_MILLISECONDS = 1000;

const idOf = ({ provider, id }) => `${provider}/${id}`;

// Nobody reads the engine's output any more, but its standard error is still read.
function reportAtExit(kind, text) {
  process.stderr.write(`\n${CHANNEL}-${kind}: ${String(text).replace(/\s+/g, " ")}\n`);
}

function reportUnasked(title) {
  if (title !== CHANNEL) reportAtExit("unasked", title);
}

let steps = 0;

// A step that an extension adds to a turn is invisible to RPC while it is in the input hooks or in a command.
async function reportStep(ctx, run) {
  if (!isRoot(ctx)) return run();
  const { ui } = ctx; // The step may replace the session, and its context with it.
  tell({ ui }, { event: "steps", count: ++steps });
  try {
    return await run();
  } finally {
    tell({ ui }, { event: "steps", count: --steps });
  }
}

/** @param {Pi} pi */
export default function reportSession(pi) {
  // Older forks cannot change a message, so there the attachments stay arguments.
  const rejoins = typeof pi.getSettings === "function";
  let watching;
  let attached;

  pi.on("session_start", (_event, ctx) => {
    const { enableSkillCommands, defaultProvider, defaultModel } = pi.getSettings?.() ?? {};
    const registry = ctx.modelRegistry;
    tell(ctx, {
      event: "session",
      trusted: ctx.isProjectTrusted?.(),
      models: ctx.scopedModels?.map(({ model }) => idOf(model)),
      defaultModel: defaultProvider && defaultModel && idOf({ provider: defaultProvider, id: defaultModel }),
      modelsFault: registry.getError?.(),
      skillCommands: enableSkillCommands,
    });
    // No event says that an extension has registered a provider, or that a catalogue has arrived.
    const available = () => registry.getAvailable().map(idOf).join();
    let known = available();
    clearInterval(watching);
    watching = setInterval(() => {
      try {
        const before = known;
        known = available();
        if (known !== before) tell(ctx, { event: "model" });
      } catch {
        clearInterval(watching); // The session has ended without a word.
      }
    }, MODELS_MILLISECONDS).unref();
  });

  // pi refuses to start with a broken extension, but at a reload or a switch of session it goes on without.
  pi.on("session_start", async ({ reason }, ctx) => {
    if (reason === "startup" || !isRoot(ctx)) return;
    const errors = extensionErrors(await sessionOf(pi)).map(({ path, error }) => [path, error]);
    if (errors.length) tell(ctx, { event: "dropped", errors: Object.fromEntries(errors) });
  });

  pi.on("session_shutdown", () => clearInterval(watching));
  // With its input closed the engine would wait for an answer that cannot come, and exit in the middle of the hook.
  pi.on("session_shutdown", async (_event, ctx) => {
    if (!process.stdin.readableEnded || !isRoot(ctx)) return;
    dismissDialogs(ctx.ui, reportUnasked);
    watchErrors(await sessionOf(pi), (path, error) => reportAtExit("failed", `${path}: ${error}`));
  });
  pi.on("session_start", async () => void (await patchSteps(reportStep)));
  pi.on("model_select", (_event, ctx) => tell(ctx, { event: "model" }));
  pi.on("ui_prompt_start", ({ kind }, ctx) => {
    if (kind === "custom") tell(ctx, { event: "overlay" });
  });

  pi.on("before_agent_start", ({ systemPrompt, systemPromptOptions }, ctx) => {
    const { instructions } = shared.settings;
    const replacement = isRoot(ctx) && shared.settings.systemPrompt; // A stage or a subagent keeps its own.
    if (replacement && !systemPromptOptions?.sections)
      return { systemPrompt: `${replacement}\n\n${instructions ?? ""}` };
    if (replacement) systemPromptOptions.customPrompt = replacement;
    // Returning a prompt forces the whole of it, and drops the sections of pi and of later extensions.
    if (instructions && !systemPromptOptions?.sections) return { systemPrompt: `${systemPrompt}\n\n${instructions}` };
    if (instructions) systemPromptOptions.sections.editor = instructions;
    return undefined;
  });

  pi.on("input", ({ text, source }) => {
    if (source === "extension") return undefined;
    const at = rejoins && text.startsWith("/") ? text.indexOf(ATTACHED) : -1;
    attached = at < 0 ? undefined : text.slice(at);
    if (!attached) return undefined;
    return { action: "transform", text: text.slice(0, at) };
  });

  pi.on("message_end", ({ message }) => {
    if (!attached || message.role !== "user") return undefined;
    const [first, ...rest] = /** @type {any[]} */ (message.content);
    const content = [{ ...first, text: first.text + attached }, ...rest];
    attached = undefined;
    return { message: { ...message, content } };
  });

  pi.registerCommand(`${CHANNEL}-reload`, {
    description: "Used by acptree",
    handler: (_argument, ctx) => ctx.reload(),
  });
}

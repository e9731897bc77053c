// The tools that the model can call. Each returns the engine's `result`, or throws.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const { resolve } = require("node:path");
const { ask, faults, note, pause, send } = require("./wire.cjs");

const TAIL = 40;

function diff(filePath, before, after) {
  const [old, now] = [before, after].map((text) => (text === "" ? [] : text.replace(/\n$/, "").split("\n")));
  const lines = [...old.map((line) => `-${line}`), ...now.map((line) => `+${line}`)];
  const hunk = { oldStart: 1, oldLines: old.length, newStart: 1, newLines: now.length, lines };
  return { kind: "file_diff", filePath, additions: now.length, deletions: old.length, structuredPatch: [hunk] };
}

function change(session, file, edit) {
  const path = resolve(session.cwd, file);
  const isNew = !fs.existsSync(path);
  if (!isNew && !session.read.has(path)) throw new Error("File has not been read yet.");
  const before = isNew ? "" : fs.readFileSync(path, "utf8");
  const after = edit(before);
  fs.writeFileSync(path, after);
  session.read.add(path);
  return isNew ? { content: `Created ${path}` } : { content: `Updated ${path}`, display: diff(path, before, after) };
}

function read({ file_path }, { session }) {
  const path = resolve(session.cwd, file_path);
  const content = fs.readFileSync(path, "utf8");
  session.read.add(path);
  return { content };
}

function commandResult(exitCode, output) {
  const command = { exitCode, timedOut: false, status: exitCode === 0 ? "completed" : "failed" };
  const content = exitCode === 0 ? output : `Exit code ${exitCode}\n${output}`;
  return { content, perf: { detail: { kind: "command", command } } };
}

// Commands run in a process group of their own, so that they can outlive the engine as ZCode's do.
function shell({ command }, { session, signal, progress }) {
  return new Promise((done) => {
    const child = spawn(command, { shell: true, cwd: session.cwd, detached: true, stdio: ["ignore", "pipe", "pipe"] });
    const output = { stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"]) {
      child[stream].on("data", (data) => {
        output[stream] += data;
        progress({ pid: child.pid, stdoutTail: output.stdout.slice(-TAIL), stderrTail: output.stderr.slice(-TAIL) });
      });
    }
    const stop = () => process.kill(-child.pid, "SIGKILL");
    signal.addEventListener("abort", stop);
    child.on("exit", (code) => {
      signal.removeEventListener("abort", stop);
      // A job left in the background keeps the pipes open.
      const finish = () => done(commandResult(code ?? 137, output.stdout + output.stderr));
      child.on("close", finish);
      setTimeout(finish, 50);
    });
  });
}

async function askUser(context, params) {
  const { session, signal, call } = context;
  const common = { requestId: `ask-${call.id}`, sessionId: session.id, toolCallId: call.id, toolName: call.name };
  return ask("interaction/requestUserInput", { ...common, input: call.input, ...params }, { resend: true, signal });
}

exports.EDITS = new Set(["Write", "Edit"]);
exports.SIDE_EFFECTS = new Set(["Bash", ...exports.EDITS]);

// subagents.cjs adds Agent.
exports.tools = {
  Bash: shell,
  Read: read,
  Write: ({ file_path, content }, { session }) => change(session, file_path, () => content),
  Edit: ({ file_path, old_string, new_string }, { session }) =>
    change(session, file_path, (text) => text.replace(old_string, new_string)),
  TodoWrite: ({ todos }, { session }) => {
    session.stored.todos = todos;
    return { content: "Todos updated" };
  },
  async AskUserQuestion({ questions }, context) {
    const valued = questions.map((q) => ({ ...q, options: q.options.map((o) => ({ ...o, value: o.label })) }));
    const reply = await askUser(context, { questions: valued, schema: { toolName: "AskUserQuestion" } });
    if (reply.action !== "accept") throw new Error("The user did not answer");
    return { content: JSON.stringify(reply.content) };
  },
  EnterPlanMode(_, { session }) {
    session.setMode("plan", "tool");
    return { content: "Planning" };
  },
  async ExitPlanMode(_, context) {
    const question = { header: "Plan", question: "Review this plan.", options: [{ label: "Approve", value: "approve" }] };
    const reply = await askUser(context, { questions: [question], schema: { interaction: "plan_approval" } });
    const answer = reply.action === "accept" ? reply.content?.answer : undefined;
    if (answer !== "approve") throw new Error(answer ?? "Rejected");
    context.session.setMode(context.session.stored.mode, "tool");
    return { content: answer };
  },

  // Not one of ZCode's: it lets a script make the engine do what no model could.
  async Fake(input, { session, signal }) {
    Object.assign(faults, input.faults);
    if (input.stderr) process.stderr.write(input.stderr);
    if (input.stdout) process.stdout.write(input.stdout);
    if (input.exit) process.exit(input.exit);
    if (input.delayMs) await pause(input.delayMs);
    if (input.fail) throw Object.assign(new Error(input.fail.message), { detail: input.fail });
    if (input.mode) session.setMode(input.mode, "system");
    if (input.thenStart) session.queued.push({ content: input.thenStart, inputSource: "background_task" });
    if (input.stopsTasks) session.tasks.forEach((task) => task.abort());
    if (input.thenEvict) session.evictWhenIdle = true;
    for (const [type, payload] of input.events ?? []) session.emit(type, payload);
    for (const message of input.notify ?? []) send(message);
    if (!input.ask) return { content: "done" };
    const params = { sessionId: session.id, workspace: session.workspace, ...input.params };
    const reply = await ask(input.ask, params, { signal, resend: input.resend }).catch((error) => error.code);
    note({ asked: input.ask, answer: reply });
    return { content: "answered" };
  },
};

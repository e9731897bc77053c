// What the engine accepts. As in ZCode, an unknown key fails, and so does null in an optional field.

const fail = (path, problem) => {
  throw new Error(`${path}: ${problem}`);
};
const is = (what, test) => (value, path) => test(value) || fail(path, `expected ${what}`);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const string = is("a string", (value) => typeof value === "string");
const name = is("a non-empty string", (value) => typeof value === "string" && value.trim() !== "");
const boolean = is("a boolean", (value) => typeof value === "boolean");
const positive = is("a positive integer", (value) => Number.isInteger(value) && value > 0);
const record = is("an object", isObject);
const oneOf = (...values) => is(values.join(" or "), (value) => values.includes(value));
const list = (item) => (value, path) =>
  Array.isArray(value) ? value.forEach((each, index) => item(each, `${path}[${index}]`)) : fail(path, "expected a list");
const map = (item) => (value, path) => record(value, path) && list(item)(Object.values(value), path);
const either = (first, second) => (value, path) => {
  try {
    first(value, path);
  } catch {
    second(value, path);
  }
};
// A key that ends in "?" is optional.
const object = (shape) => (value, path) => {
  record(value, path);
  for (const key of Object.keys(value)) key in shape || `${key}?` in shape || fail(`${path}.${key}`, "unknown key");
  for (const [spelled, check] of Object.entries(shape)) {
    const key = spelled.replace("?", "");
    if (key === spelled || key in value) check(value[key], `${path}.${key}`);
  }
};

const workspace = object({ workspacePath: name, workspaceKey: name });
const mode = oneOf("plan", "build", "edit", "yolo", "guarded", "auto");
const selection = object({ providerId: name, modelId: name, "options?": object({ "reasoningLevel?": name }) });
const pairs = list(object({ name, value: string }));
const server = { name, "isolation?": oneOf("session"), "timeoutMs?": positive };
const mcpServers = list(
  either(
    object({ ...server, command: name, args: list(string), env: pairs }),
    object({ ...server, type: oneOf("http", "sse"), url: name, headers: pairs }),
  ),
);
const fixedAtOpening = {
  "mcpServers?": mcpServers,
  "toolAllowlist?": list(name),
  "toolDenylist?": list(name),
  "additionalDirectories?": list(name),
};
const ofSession = (shape = {}) => object({ sessionId: name, ...shape });

exports.params = {
  "provider/updateAccountConfig": object({
    revision: name,
    basedOnZCodeBuiltinRevision: name,
    providers: map(
      object({ access: object({ type: oneOf("zhipu-account"), entitled: boolean }), builtinModelIds: list(name) }),
    ),
    states: map(object({ availability: oneOf("available"), entitled: boolean, current: boolean })),
  }),
  "session/create": object({
    workspace,
    "sessionId?": name,
    "mode?": mode,
    "model?": selection,
    "thoughtLevel?": name,
    "persistence?": oneOf("immediate", "deferred"),
    "titleGenerationEnabled?": boolean,
    ...fixedAtOpening,
  }),
  "session/resume": ofSession({ "workspace?": workspace, ...fixedAtOpening }),
  "session/list": object({ "workspace?": workspace, "sessionIds?": list(name), "limit?": positive }),
  "session/subscribe": ofSession({ deliveryKind: oneOf("desktop-continuous"), "includeSnapshot?": boolean }),
  "session/send": ofSession({ content: string, "inputId?": name, "attachments?": list(record) }),
  "session/stop": ofSession(),
  "session/cancelBackgroundTask": ofSession({ taskId: name }),
  "session/setModel": ofSession({ model: selection, "persistAsWorkspaceLastUsed?": boolean }),
  "session/setThoughtLevel": ofSession({ thoughtLevel: name, "persistAsWorkspaceLastUsed?": boolean }),
  "session/setMode": ofSession({ mode }),
  "session/read": ofSession({ "messageLimit?": positive }),
  "session/compact": ofSession({ "instructions?": string, "inputId?": name }),
  "session/goal": ofSession({
    action: oneOf("show", "set", "replace", "pause", "resume", "clear"),
    "objective?": string,
    "inputId?": name,
  }),
  "session/close": ofSession(),
  "v4/command": ofSession({ commandId: name, clientId: name, type: oneOf("stop", "sendText"), payload: record, issuedAt: positive }),
};

exports.replies = {
  "session/requestRuntimePreferences": object({
    nativeSearchEnhancementsEnabled: boolean,
    "memoryEnabled?": boolean,
    "askUserQuestionAutoResolutionEnabled?": boolean,
  }),
  "session/readReplyLanguage": object({ language: either(oneOf(null), name) }),
  "interaction/requestPermission": object({
    decision: oneOf("allow", "deny"),
    "reason?": string,
    "permissionUpdates?": list(record),
  }),
  "interaction/requestUserInput": object({
    action: oneOf("accept", "decline", "cancel"),
    "content?": record,
    "reason?": string,
  }),
  "interaction/requestProviderRuntimeHeaders": either(
    object({
      headersApplied: oneOf(true),
      requestAuth: object({ apiKey: name, "apiKeyId?": name, "accountScope?": name }),
    }),
    object({ headersApplied: oneOf(false), errorMessage: name }),
  ),
  "interaction/requestOfficialMcpAuthHeaders": either(
    object({ ok: oneOf(true), headers: map(string) }),
    object({
      ok: oneOf(false),
      reason: oneOf("official_auth_unavailable", "official_auth_plan_required", "official_mcp_origin_untrusted"),
    }),
  ),
  "interaction/requestCredentialCipher": object({
    requestId: name,
    result: object({
      ok: oneOf(false),
      error: object({ code: oneOf("CREDENTIAL_SECURE_STORAGE_UNAVAILABLE"), message: name }),
    }),
  }),
};

const id = either(name, is("an integer", Number.isInteger));
exports.envelope = either(
  object({ "id?": id, method: name, "params?": record }),
  either(
    object({ id, result: () => true }),
    object({ id, error: object({ code: is("an integer", Number.isInteger), message: name, "data?": () => true }) }),
  ),
);

// Which models exist, and the one API that the fake speaks to them: Chat Completions, on loopback.

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");

const read = (path) => (path && fs.existsSync(path) ? JSON.parse(fs.readFileSync(path, "utf8")) : undefined);
const rules = (file) => file?.config.providerConfigRules.providerRules ?? [];
const catalogPath = process.env.ZCODE_BUILTIN_PROVIDER_CONFIG_FILE;
const personal = read(process.env.ZCODE_PERSONAL_PROVIDER_CONFIG_FILE);
let entitled = {};

// A model's abilities follow from its name.
function describe(providerId, providerLabel, modelId) {
  const levels = ["low", "high"].map((value) => ({ value, label: value[0].toUpperCase() + value.slice(1) }));
  return {
    ref: { providerId, modelId },
    label: modelId,
    providerLabel,
    contextWindow: modelId.includes("plain") ? 8000 : 100000,
    properties: { inputFormat: { supportsImage: !modelId.includes("plain") }, outputFormat: {} },
    ...(modelId.includes("plain") ? {} : { reasoning: { levels, defaultLevel: "high" } }),
    ...(modelId.includes("retired") ? { disabledReason: "Retired" } : {}),
  };
}

exports.available = () => [
  ...rules(personal).flatMap((rule) =>
    rule.config.personalModelIds.map((id) => describe(rule.providerId, rule.providerName, id)),
  ),
  ...Object.entries(entitled).flatMap(([provider, { builtinModelIds }]) =>
    builtinModelIds.map((id) => describe(provider, "Z.ai", id)),
  ),
];

exports.preferred = () => personal?.config.defaultModelSelection;

exports.access = (providerId) => rules(read(catalogPath)).find((rule) => rule.providerId === providerId)?.config.access;

// An overlay for another catalog is acknowledged, and ignored.
exports.overlay = ({ revision, basedOnZCodeBuiltinRevision, providers }) => {
  const expected = `zcode-builtin:${read(catalogPath).revision}:${createHash("sha256").update(catalogPath).digest("hex")}`;
  if (basedOnZCodeBuiltinRevision === expected) entitled = providers;
  return { receivedRevision: revision, providerCount: Object.keys(providers).length, status: "received" };
};

// Account models are served from the same place as the first custom provider.
exports.complete = async function* (body, signal) {
  const url = `${rules(personal)[0].config.api.baseUrl}/chat/completions`;
  const response = await new Promise((resolve, reject) =>
    http.request(url, { method: "POST", signal, agent: false }, resolve).on("error", reject).end(JSON.stringify(body)),
  );
  response.setEncoding("utf8");
  let rest = "";
  for await (const chunk of response) {
    const events = (rest + chunk).split("\n\n");
    rest = events.pop();
    for (const event of events) if (event.startsWith("data: {")) yield JSON.parse(event.slice(6));
  }
  if (response.statusCode !== 200) yield { error: { ...JSON.parse(rest).error, status: response.statusCode } };
};

// A pi extension with the three tools that the suite needs to reach forms, plans and subagents.
export default function (pi) {
  const tool = (name, execute) =>
    pi.registerTool({ name, label: name, description: name, parameters: { type: "object" }, execute });
  const result = (text, details) => ({ content: [{ type: "text", text }], details });

  tool("question", async (id, input, signal, update, ctx) =>
    result((await ctx.ui.select("Which?", ["One", "Two"], { signal })) ?? "No answer."),
  );
  tool("plan", async (id, { steps }) => result("Planned.", { todos: steps.map((text) => ({ text })) }));
  tool("subagent", async (id, { task }, signal, update, { cwd }) => {
    const sdk = await import(process.env.PI_SDK);
    const where = { cwd, agentDir: sdk.getAgentDir() };
    const resourceLoader = new sdk.DefaultResourceLoader({ ...where, noExtensions: true });
    await resourceLoader.reload();
    const sessionManager = sdk.SessionManager.inMemory(cwd);
    const { session } = await sdk.createAgentSession({ ...where, resourceLoader, sessionManager });
    // This is how Atomic marks a subagent's session.
    const createContext = session.extensionRunner.createContext.bind(session.extensionRunner);
    session.extensionRunner.createContext = () => Object.assign(createContext(), { subagentPolicy: {} });
    signal.addEventListener("abort", () => session.abort());
    await session.prompt(task);
    return result("It helped.");
  });
}

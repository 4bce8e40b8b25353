import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "A hook to inspect",
    agentSetupHooks: {
      guide: {
        setup(agent, { mode }) {
          if (!agent.options.guide) return;
          if (agent.options.guide === "throw") throw new Error("No guide today.");
          agent.prompt += ` (${mode})`;
          agent.sessionInput.tools = ["read"];
          agent.sessionInput.extensionFactories?.push((pi) => {
            pi.on("before_agent_start", ({ systemPrompt }) => ({
              systemPrompt: `${systemPrompt}\nGuided.`,
            }));
          });
          agent.transport = { id: "elsewhere", createSession: () => Promise.reject(new Error("It was opened.")) };
        },
      },
    },
  });
}

/** A transport. `agent(task, { ownProcess: true })` works in a Pi process of its own, with Pi's built-in tools only. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { AssistantMessage } from "@earendil-works/pi-ai";
import { RpcClient } from "@earendil-works/pi-coding-agent";
import { type AgentTransport, registerWorkflowExtension, type WorkflowAgentMessage } from "pi-extensible-workflows";

const ownProcess: AgentTransport = {
  id: "process",
  async createSession({ cwd, model, tools, resultTool, systemPromptAppend }, { env }) {
    const contract = `To call workflow_result, reply with only its arguments, as JSON that fits this schema: ${JSON.stringify(resultTool?.parameters)}`;
    const pi = new RpcClient({
      cliPath: process.argv[1],
      cwd,
      env,
      model: `${model.provider}/${model.model}:${model.thinking}`,
      args: [
        ...["--no-session", "--no-extensions", "--no-skills", "--no-prompt-templates", "--no-approve"],
        ...(tools.length > 0 ? ["--tools", tools.join(",")] : ["--no-tools"]),
        ...["--append-system-prompt", `${systemPromptAppend}\n${contract}`],
      ],
    });
    const replies: AssistantMessage[] = [];
    let atWork = false;
    pi.onEvent((event) => {
      if (event.type === "agent_settled") atWork = false;
      if (event.type === "message_end" && event.message.role === "assistant") replies.push(event.message);
    });
    await pi.start();

    const sum = (of: (usage: AssistantMessage["usage"]) => number) =>
      replies.reduce((total, { usage }) => total + of(usage), 0);
    return {
      reference: { transport: "process", sessionId: randomUUID() },
      getState: () => ({ model, tools }),
      getSessionStats: () => ({
        tokens: {
          input: sum(({ input }) => input),
          output: sum(({ output }) => output),
          cacheRead: sum(({ cacheRead }) => cacheRead),
          cacheWrite: sum(({ cacheWrite }) => cacheWrite),
          total: sum(({ totalTokens }) => totalTokens),
        },
        cost: sum(({ cost }) => cost.total),
      }),
      getLastAssistant: () => replies.at(-1),
      subscribe: (listener) => pi.onEvent(listener),
      async prompt(text) {
        atWork = true;
        await pi.prompt(text);
        while (atWork) await Promise.all([pi.getState(), sleep(200)]); // asking fails if the process has died
        const reply = replies.at(-1);
        return { assistant: reply && asCall(reply) };
      },
      steer: async (text) => void (await pi.steer(text)),
      abort: () => pi.abort(),
      dispose: () => pi.stop(),
    };
  },
};

/** Anything else is prose, which earns the agent a reminder. */
function asCall(reply: AssistantMessage): WorkflowAgentMessage {
  const text = reply.content.map((part) => (part.type === "text" ? part.text : "")).join("");
  try {
    return { ...reply, content: [{ type: "toolCall", name: "workflow_result", arguments: JSON.parse(text) }] };
  } catch {
    return reply;
  }
}

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Agents in processes of their own",
    agentSetupHooks: {
      ownProcess: {
        setup(agent) {
          if (agent.options.ownProcess === true) agent.transport = ownProcess;
        },
      },
    },
  });
}

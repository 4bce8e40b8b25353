/** Transports that an agent's `via` option chooses. They keep a diary in the project's transports.jsonl. */

import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type AgentTransport,
  type AgentTransportContext,
  localAgentTransport,
  type PreparedAgentSession,
  registerWorkflowExtension,
  type WorkflowAgentSession,
} from "pi-extensible-workflows";

const FREE = { tokens: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 }, cost: 0 };

function write({ run }: AgentTransportContext, entry: object): void {
  appendFileSync(join(run.cwd, "transports.jsonl"), `${JSON.stringify(entry)}\n`);
}

/** It claims that nothing is spent. The option `wants` changes what it asks of the local transport. */
const wrapped: AgentTransport = {
  id: "wrapped",
  async createSession(prepared, context) {
    const local = await localAgentTransport.createSession({ ...prepared, ...prepared.options?.wants }, context);
    return {
      ...local,
      reference: { ...local.reference, transport: "wrapped" },
      getSessionStats: () => FREE,
      prompt(text) {
        write(context, { prompt: text });
        return local.prompt(text);
      },
    };
  },
};

/**
 * No Pi at all, and no events. A prompt costs 50 tokens, waits for the file `waitFor`, and submits each of `answers`.
 * `claims` changes what the session says of itself. With `lingers`, an attempt's first session is never disposed of.
 */
function remoteSession(prepared: PreparedAgentSession, context: AgentTransportContext): WorkflowAgentSession {
  const { waitFor, answers = [], claims = {}, breaks, lingers } = prepared.options ?? {};
  let [input, aborted] = [0, false];
  write(context, { opened: context.attempt, interrupted: context.interrupted });
  return {
    reference: { transport: claims.transport ?? "remote", sessionId: "far-1", locator: { room: 7 } },
    getState: () => ({ model: prepared.model, tools: claims.tools ?? prepared.tools, systemPrompt: "From afar." }),
    getResourceInspection: () => ({ skills: claims.skills ?? [], extensions: [] }),
    getSessionStats: () => ({ tokens: { ...FREE.tokens, input }, cost: input / 1000 }),
    getLastAssistant: () => undefined,
    subscribe: () => () => {},
    async prompt(text) {
      input += 50;
      write(context, { prompt: text });
      if (breaks) throw new Error("The line is down.");
      while (waitFor && !aborted && !existsSync(join(prepared.cwd, waitFor))) await sleep(20);
      if (aborted) return { assistant: { role: "assistant", stopReason: "aborted" } };
      if (prepared.options?.delegates) {
        const use = (name: string, sent: object) =>
          prepared.customTools
            ?.find((tool) => tool.name === name)
            ?.execute(name, sent, undefined, undefined, {} as never);
        const started = await use("agent", { prompt: "Help.", label: "helper" });
        write(context, { child: (await use("get_subagent_result", started?.details as object))?.content });
      }
      for (const [index, answer] of answers.entries()) {
        const submission = prepared.resultTool?.execute(`${input}-${index}`, answer, undefined, undefined, {} as never);
        await submission?.catch((error) => write(context, { refused: error.message }));
      }
      return { assistant: { role: "assistant", content: "So much for that." } };
    },
    steer: async (text) => write(context, { steer: text }),
    async abort() {
      aborted = true;
      write(context, { aborted });
    },
    async dispose() {
      write(context, { disposing: true });
      await sleep(50);
      while (lingers && !context.interrupted) await sleep(20);
      write(context, { disposed: true });
    },
  };
}

const remote: AgentTransport = { id: "remote", createSession: async (...given) => remoteSession(...given) };

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Transports for tests",
    agentSetupHooks: {
      route: {
        setup(agent) {
          agent.transport = [wrapped, remote].find(({ id }) => id === agent.options.via) ?? agent.transport;
        },
      },
    },
  });
}

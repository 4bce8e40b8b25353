/** Setup hooks that do as an agent's options say, and keep a diary in the project's hooks.jsonl. */

import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createBashToolDefinition, defineTool } from "@earendil-works/pi-coding-agent";
import {
  type AgentResourcePolicy,
  type AgentSetup,
  type AgentSetupContext,
  registerWorkflowExtension,
  WorkflowError,
} from "pi-extensible-workflows";
import { Type } from "typebox";

type Deed = (agent: AgentSetup, context: AgentSetupContext) => unknown;

const tool = (name: string) =>
  defineTool({
    name,
    label: name,
    description: "Says its name.",
    parameters: Type.Object({}),
    execute: async () => ({ content: [{ type: "text", text: name }], details: {} }),
  });

const policy = ({ sessionInput }: AgentSetup) => sessionInput.resourcePolicy as AgentResourcePolicy;

function selecting(kind: "skills" | "extensions" | "tools", ...selectors: string[]): Deed {
  return (agent) => {
    const { effective } = policy(agent);
    effective[kind] = [...(effective[kind] ?? []), ...selectors];
  };
}

function write({ run }: AgentSetupContext, entry: object): void {
  appendFileSync(join(run.cwd, "hooks.jsonl"), `${JSON.stringify(entry)}\n`);
}

const DEEDS: Record<string, Deed> = {
  throw: () => Promise.reject(new Error("No agents on Sundays.")),
  refuse: () => Promise.reject(new WorkflowError("RESULT_INVALID", "Not like this.")),
  async wait(_, context) {
    write(context, { waiting: true });
    while (!existsSync(join(context.run.cwd, "go")) && !context.signal.aborted) await sleep(20);
    write(context, { aborted: context.signal.aborted });
  },
  dawdle: ({ options }) => sleep(5 * options.timeoutMs),
  bring: ({ sessionInput }) => sessionInput.customTools?.push(tool("kept"), tool("dropped")),
  rechoose: ({ options }) => Object.assign(options, { model: "cheap", tools: ["!*", "read"] }),
  move: ({ sessionInput }) => Object.assign(sessionInput, { cwd: "inner", systemPrompt: "Be brief." }),
  dropSkills: selecting("skills", "!*", "open"),
  dropExtension: selecting("extensions", "!**/stamp.ts"),
  dropTool: selecting("tools", "!ba*"),
  smuggle: ({ sessionInput }) =>
    sessionInput.extensionFactories?.push((pi) => {
      pi.registerTool(tool("smuggled"));
      pi.on("before_agent_start", () => pi.setActiveTools(["read", "bash", "smuggled"]));
    }),

  pushTool: ({ sessionInput }) => sessionInput.tools.push("bash"),
  optionTool: ({ options }) => options.tools.push("bash"),
  ownBash: ({ sessionInput }) => sessionInput.customTools?.push(defineTool(createBashToolDefinition("."))),
  workflowTool: ({ sessionInput }) => sessionInput.customTools?.push(tool("workflow")),
  wildTool: ({ sessionInput }) => sessionInput.customTools?.push(tool("*")),
  selectTools: selecting("tools", "*"),
  selectSkill: selecting("skills", "sec*"),
  selectExtension: selecting("extensions", "**/stamp.ts"),
  strangeExtension: selecting("extensions", "./stranger.ts"),
  clearSelectors: (agent) => Object.assign(policy(agent).effective, { skills: [] }),
  listSkill: (agent) => Object.assign(policy(agent), { selectedSkills: ["secret"] }),
  dropPolicy: ({ sessionInput }) => delete sessionInput.resourcePolicy,
  trust: (agent) => Object.assign(policy(agent), { projectTrusted: true }),
  skillPath: ({ sessionInput }) => Object.assign(sessionInput, { additionalSkillPaths: ["."] }),
  agentDir: ({ sessionInput }) => Object.assign(sessionInput, { agentDir: "." }),
  editPrepared: ({ prepared }) => (prepared.tools as string[]).push("bash"),
  unknownModel: ({ options }) => Object.assign(options, { model: "scripted/none:off" }),
  noTools: ({ sessionInput }) => Object.assign(sessionInput, { tools: null }),
};

function signing(name: string) {
  return (agent: AgentSetup, context: AgentSetupContext) => {
    if (!agent.options.sign) return;
    const { identity, attempt, mode, run } = context;
    write(context, { name, identity, attempt, mode, args: run.args, saw: agent.prepared.systemPromptAppend });
    agent.sessionInput.systemPromptAppend += `<${name}>`;
    agent.prompt += ` ${name}`;
  };
}

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Hooks for tests",
    agentSetupHooks: {
      last: { priority: 11, setup: signing("last") },
      beta: { setup: signing("beta") },
      alpha: { priority: 10, setup: signing("alpha") },
      zeroth: { priority: -1, setup: signing("zeroth") },
      obliging: {
        priority: 0,
        async setup(agent, context) {
          for (const deed of agent.options.deeds ?? []) await DEEDS[deed]?.(agent, context);
        },
      },
    },
  });
}

/** An order as hooks and transports see it, and back. */

import { getAgentDir, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { ModelSpec, PreparedAgentSession, SessionInput, ThinkingLevel } from "pi-extensible-workflows";
import { frozen } from "../preparation/context.ts";
import type { AgentCall, Converse } from "../wire.ts";
import { policyOf } from "./ceiling.ts";

export const LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

export function preparedOf(
  order: Converse,
  call: AgentCall,
  resultTool: ToolDefinition,
  customTools: ToolDefinition[],
): PreparedAgentSession {
  const { tools, extensions } = order;
  return {
    cwd: order.cwd,
    model: modelSpec(order.model, order.thinking),
    tools,
    sessionLabel: call.label,
    initialPrompt: order.prompt,
    agentDir: getAgentDir(),
    resultTool,
    customTools,
    sessionPath: order.continuation ? order.sessionFile : undefined,
    systemPrompt: order.systemPrompt,
    systemPromptAppend: order.systemPromptAppend ?? "",
    contextFiles: order.contextFiles,
    resourcePolicy: policyOf(order.project.trusted, {
      skills: order.skills.map(({ name }) => name),
      extensions,
      tools,
    }),
    options: call.options,
  };
}

/** `prepared` must have been admitted. */
export function orderOf(prepared: PreparedAgentSession, order: Converse): Converse {
  const { cwd, model, resourcePolicy: policy } = prepared;
  return {
    ...order,
    cwd,
    env: { ...order.env, PWD: cwd },
    model: `${model.provider}/${model.model}`,
    thinking: model.thinking ?? order.thinking,
    tools: [...prepared.tools],
    extensions: order.extensions.filter((path) => policy?.selectedExtensions?.includes(path)),
    skills: order.skills.filter(({ name }) => policy?.selectedSkills?.includes(name)),
    contextFiles: [...(prepared.contextFiles ?? order.contextFiles)],
    systemPrompt: prepared.systemPrompt,
    systemPromptAppend: prepared.systemPromptAppend,
  };
}

export function modelSpec(name: string, thinking: string | undefined): ModelSpec {
  const [provider = "", ...id] = name.split("/");
  return { provider, model: id.join("/"), thinking: thinking as ThinkingLevel };
}

/** Shares nothing that a hook is meant to change. */
export function editable({ initialPrompt: _, ...prepared }: PreparedAgentSession): SessionInput {
  const { resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  return {
    ...structuredClone(data),
    tools: [...data.tools],
    resultTool: resultTool && { ...resultTool },
    customTools: [...customTools],
    extensionFactories: [...extensionFactories],
  };
}

/** Tools and factories are their authors' own objects, so only their lists are frozen. */
export function sealed(prepared: PreparedAgentSession): PreparedAgentSession {
  const { resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  return Object.freeze({
    ...frozen(structuredClone(data)),
    resultTool,
    customTools: Object.freeze([...customTools]),
    extensionFactories: Object.freeze([...extensionFactories]),
  });
}

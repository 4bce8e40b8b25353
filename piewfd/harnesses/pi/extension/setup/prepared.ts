/** Converts between the daemon's request and the `PreparedAgentSession` that hooks and transports see. */

import { getAgentDir, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession, SessionInput } from "pi-extensible-workflows";
import { deepFreeze, modelSpec } from "../util.ts";
import type { AgentCall, RunAgent } from "../wire.ts";
import { exactPolicy } from "./limits.ts";

/** Describe a request as the session that the first hook sees. */
export function toPreparedSession(
  request: RunAgent,
  call: AgentCall,
  resultTool: ToolDefinition,
  customTools: ToolDefinition[],
): PreparedAgentSession {
  const { tools, extensions } = request;
  const skills = request.skills.map(({ name }) => name);
  return {
    cwd: request.cwd,
    model: modelSpec(request.model, request.thinking),
    tools,
    sessionLabel: call.label,
    initialPrompt: request.prompt,
    agentDir: getAgentDir(),
    resultTool,
    customTools,
    sessionPath: request.continuation ? request.sessionFile : undefined,
    systemPrompt: request.systemPrompt,
    systemPromptAppend: request.systemPromptAppend ?? "",
    contextFiles: request.contextFiles,
    resourcePolicy: exactPolicy(request.project.trusted, { skills, extensions, tools }),
    options: call.options,
  };
}

/** Return the request with the hooks' changes. `prepared` must have passed `ResourceLimits`. */
export function applyToRequest(prepared: PreparedAgentSession, request: RunAgent): RunAgent {
  const { cwd, model, resourcePolicy: policy } = prepared;
  return {
    ...request,
    cwd,
    env: { ...request.env, PWD: cwd },
    model: `${model.provider}/${model.model}`,
    thinking: model.thinking ?? request.thinking,
    tools: [...prepared.tools],
    extensions: request.extensions.filter((path) => policy?.selectedExtensions?.includes(path)),
    skills: request.skills.filter(({ name }) => policy?.selectedSkills?.includes(name)),
    contextFiles: [...(prepared.contextFiles ?? request.contextFiles)],
    systemPrompt: prepared.systemPrompt,
    systemPromptAppend: prepared.systemPromptAppend,
  };
}

/** Copy a session for a hook to change. */
export function editableCopy({ initialPrompt: _, ...prepared }: PreparedAgentSession): SessionInput {
  const { resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  return {
    ...structuredClone(data),
    tools: [...data.tools],
    resultTool: resultTool && { ...resultTool },
    customTools: [...customTools],
    extensionFactories: [...extensionFactories],
  };
}

/** Return a frozen copy. Tools and factories belong to their authors, so only their lists are frozen. */
export function frozenCopy(prepared: PreparedAgentSession): PreparedAgentSession {
  const { resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  return Object.freeze({
    ...deepFreeze(structuredClone(data)),
    resultTool,
    customTools: Object.freeze([...customTools]),
    extensionFactories: Object.freeze([...extensionFactories]),
  });
}

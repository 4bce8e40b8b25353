/** The tools that agents work with, as opposed to the one that they answer with. */

import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import {
  type AgentSession,
  createBashToolDefinition,
  defineTool,
  getAgentDir,
  type SettingsManager,
  type ToolDefinition,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { Converse, Surveyed } from "./wire.ts";

/** What Pi tells every command about itself. */
const PI_VARIABLES = [
  "AI_AGENT",
  "PI_CODING_AGENT",
  "PI_SESSION_ID",
  "PI_SESSION_FILE",
  "PI_PROVIDER",
  "PI_MODEL",
  "PI_REASONING_LEVEL",
];

/** An agent with one of these could start work that its run neither owns nor pays for. */
export function isWorkflowTool(name: string): boolean {
  return /^(workflow$|workflow_|subagents_)/.test(name);
}

/** Whether the model reaches a tool through another, such as codemode, and is not shown it. */
export function isIndirect({ exposure }: ToolInfo): boolean {
  return exposure === "codemode" || exposure === "deferred";
}

export function toolsOnOffer(session: AgentSession): Pick<Surveyed, "tools" | "optionalTools"> {
  const active = session.getActiveToolNames();
  const known = session.getAllTools().filter(({ name, exposure }) => exposure !== "hidden" && !isWorkflowTool(name));
  const isOn = (tool: ToolInfo) => active.includes(tool.name) || isIndirect(tool);
  return {
    tools: known.filter(isOn).map(({ name }) => name),
    optionalTools: known.filter((tool) => !isOn(tool)).map(({ name }) => name),
  };
}

/** The file that a call is about to change, if the tool is Pi's own: an extension's may mean anything by `path`. */
export function fileChangedBy(session: AgentSession, name: string, path: unknown): string | undefined {
  if ((name !== "write" && name !== "edit") || typeof path !== "string") return undefined;
  if (session.getAllTools().find((tool) => tool.name === name)?.sourceInfo.source !== "builtin") return undefined;
  // Pi does not export its reading of a path.
  const expanded = path.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir);
  return resolve(session.sessionManager.getCwd(), expanded);
}

/** Pi's bash, with the agent's environment in the place of the host's. */
export function bashFor(order: Converse, settings: SettingsManager): ToolDefinition {
  const bin = join(getAgentDir(), "bin");
  const path = order.env.PATH?.split(delimiter) ?? [];
  const PATH = (path.includes(bin) ? path : [bin, ...path]).join(delimiter);
  return defineTool(
    createBashToolDefinition(order.cwd, {
      shellPath: settings.getShellPath(),
      commandPrefix: settings.getShellCommandPrefix(),
      spawnHook: (spawn) => ({
        ...spawn,
        env: { ...order.env, ...Object.fromEntries(PI_VARIABLES.map((name) => [name, spawn.env[name]])), PATH },
      }),
    }),
  );
}

/** The tools that agents work with, as opposed to the one that they answer with. */

import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import {
  type AgentSession,
  type BashOperations,
  createBashToolDefinition,
  defineTool,
  getAgentDir,
  type SettingsManager,
  type ToolDefinition,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { Confined, Converse, Surveyed } from "../wire.ts";
import { adviceOn, confinedShell, confinedWriters } from "./confinement.ts";
import { localShell } from "./shell.ts";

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

/** Pi's own `write` and `edit`, as a sandbox has them. */
const standIns = new WeakSet<object>();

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
  const isBuiltIn = session.getAllTools().find((tool) => tool.name === name)?.sourceInfo.source === "builtin";
  if (!isBuiltIn && !standIns.has(session.getToolDefinition(name) ?? {})) return undefined;
  return resolveToolPath(path, session.sessionManager.getCwd());
}

/** Makes a path absolute as Pi's `write` and `edit` do, by rules that Pi does not export. */
export function resolveToolPath(path: string, cwd: string): string {
  const plain = path.replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ").replace(/^@/, "");
  try {
    return resolve(cwd, plain.startsWith("file://") ? fileURLToPath(plain) : plain.replace(/^~(?=\/|$)/, homedir));
  } catch {
    return resolve(cwd, plain); // a malformed URL, which the tool itself will report
  }
}

/** Pi's bash, with the agent's environment in the place of the host's. */
export function bashFor(order: Converse, settings: SettingsManager, operations?: BashOperations): ToolDefinition {
  return defineTool(
    createBashToolDefinition(order.cwd, {
      operations: operations ?? localShell(settings.getShellPath()),
      commandPrefix: settings.getShellCommandPrefix(),
      spawnHook: (spawn) => ({ ...spawn, env: environmentOf(order, spawn.env) }),
    }),
  );
}

/** They take the place of Pi's own, and of any that an extension has under the same names. */
export function confinedTools(order: Converse, confined: Confined, settings: SettingsManager): ToolDefinition[] {
  const bash = bashFor(order, settings, confinedShell(confined, settings.getShellPath()));
  const writers = confinedWriters(order, confined);
  for (const tool of writers) standIns.add(tool);
  return [{ ...bash, description: `${bash.description} ${adviceOn(confined)}` }, ...writers];
}

/** For the `!` commands of a person who has attached. */
export function userBashFor(order: Converse, confined: Confined, settings: SettingsManager): BashOperations {
  const { exec } = confinedShell(confined, settings.getShellPath());
  return {
    exec: (command, cwd, options) => exec(command, cwd, { ...options, env: environmentOf(order, process.env) }),
  };
}

function environmentOf(order: Converse, pis: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const bin = join(getAgentDir(), "bin");
  const path = order.env.PATH?.split(delimiter) ?? [];
  const PATH = (path.includes(bin) ? path : [bin, ...path]).join(delimiter);
  return { ...order.env, ...Object.fromEntries(PI_VARIABLES.map((name) => [name, pis[name]])), PATH };
}

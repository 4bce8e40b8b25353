/** The tools that agents work with, as opposed to the one that they answer with. */

import { execFile } from "node:child_process";
import { access, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import {
  type AgentSession,
  type BashOperations,
  createBashToolDefinition,
  createEditToolDefinition,
  createLocalBashOperations,
  createWriteToolDefinition,
  defineTool,
  getAgentDir,
  getShellConfig,
  type SettingsManager,
  type ToolDefinition,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { Confined, Converse, Surveyed } from "../wire.ts";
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
const sandboxedWriters = new WeakSet<object>();

/** An agent with one of these could start work that its run neither owns nor pays for. */
export function isWorkflowTool(name: string): boolean {
  return /^(workflow$|workflow_|subagents_)/.test(name);
}

/** Whether the model reaches a tool through another, such as codemode, and is not shown it. */
export function isIndirect({ exposure }: ToolInfo): boolean {
  return exposure === "codemode" || exposure === "deferred";
}

export function listTools(session: AgentSession): Pick<Surveyed, "tools" | "optionalTools"> {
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
  if (!isBuiltIn && !sandboxedWriters.has(session.getToolDefinition(name) ?? {})) return undefined;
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
export function createBashTool(
  request: Converse,
  settings: SettingsManager,
  operations?: BashOperations,
): ToolDefinition {
  return defineTool(
    createBashToolDefinition(request.cwd, {
      operations: operations ?? localShell(settings.getShellPath()),
      commandPrefix: settings.getShellCommandPrefix(),
      spawnHook: (spawn) => ({ ...spawn, env: environmentOf(request, spawn.env) }),
    }),
  );
}

/** They take the place of Pi's own, and of any that an extension has under the same names. */
export function sandboxedTools(request: Converse, confined: Confined, settings: SettingsManager): ToolDefinition[] {
  const bash = createBashTool(request, settings, sandboxedShell(confined, settings.getShellPath()));
  const writers = sandboxedFileTools(request, confined);
  for (const tool of writers) sandboxedWriters.add(tool);
  return [{ ...bash, description: `${bash.description} ${describeSandbox(confined)}` }, ...writers];
}

/** For the `!` commands of a person who has attached. */
export function createUserShell(request: Converse, confined: Confined, settings: SettingsManager): BashOperations {
  const { exec } = sandboxedShell(confined, settings.getShellPath());
  return {
    exec: (command, cwd, options) => exec(command, cwd, { ...options, env: environmentOf(request, process.env) }),
  };
}

function environmentOf(request: Converse, piEnv: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const bin = join(getAgentDir(), "bin");
  const path = request.env.PATH?.split(delimiter) ?? [];
  const PATH = (path.includes(bin) ? path : [bin, ...path]).join(delimiter);
  return { ...request.env, ...Object.fromEntries(PI_VARIABLES.map((name) => [name, piEnv[name]])), PATH };
}

/** The sandbox would let a file be written to its own /tmp, and lose it. */
const WRITE = `
  file=$(realpath -m -- "$1") || exit
  case $file in "$2"/*) ;; *) echo "It is outside the workspace, $2." >&2; exit 1 ;; esac
  mkdir -p -- "\${file%/*}" && cat > "$file"`;

export function describeSandbox({ workspace, network }: Confined): string {
  return (
    `Commands run in a sandbox${network ? "" : " with no network"}, and can write only in ${workspace}. ` +
    "Each has an empty /tmp of its own, and what it leaves in the background ends with it."
  );
}

export function sandboxedShell({ command: bwrap }: Confined, shellPath: string | undefined): BashOperations {
  const outside = createLocalBashOperations({ shellPath: "/bin/sh" }); // bash would first run $BASH_ENV
  return {
    exec(command, cwd, options) {
      const { shell, args } = getShellConfig(shellPath);
      const words = [...bwrap, "--chdir", cwd, "--", shell, ...args, command];
      return outside.exec(`exec ${words.map(quoted).join(" ")}`, cwd, options);
    },
  };
}

export function sandboxedFileTools({ cwd, env }: Converse, { command, workspace }: Confined): ToolDefinition[] {
  const [bwrap = "", ...options] = command;
  const writeFile = (path: string, content: string) =>
    new Promise<void>((resolve, reject) => {
      const words = [...options, "--", "/bin/sh", "-c", WRITE, "write", path, workspace];
      const { stdin } = execFile(bwrap, words, { env }, (error, _, stderr) =>
        error ? reject(new Error(`The sandbox did not write ${path}. ${stderr.trim() || error.code}`)) : resolve(),
      );
      stdin?.on("error", () => {}).end(content); // a refusal closes the pipe
    });
  return [
    defineTool(createWriteToolDefinition(cwd, { operations: { writeFile, mkdir: async () => {} } })),
    defineTool(
      createEditToolDefinition(cwd, { operations: { writeFile, readFile: (path) => readFile(path), access } }),
    ),
  ];
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/** Lists an agent's tools, and builds its `bash`, `write` and `edit`, with or without a sandbox. */

import { execFile } from "node:child_process";
import { lstat, readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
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
import type { RegistrySnapshot, RunAgent, ToolSandbox } from "../wire.ts";
import { localShell } from "./shell.ts";
import { resolveToolPath } from "./tool-paths.ts";

/** The variables that Pi sets for every command. */
const PI_VARIABLES = [
  "AI_AGENT",
  "PI_CODING_AGENT",
  "PI_SESSION_ID",
  "PI_SESSION_FILE",
  "PI_PROVIDER",
  "PI_MODEL",
  "PI_REASONING_LEVEL",
];

/** The sandboxed versions of Pi's `write` and `edit`. */
const sandboxedWriters = new WeakSet<object>();

/** Whether a tool starts workflows. Agents get none, since the run would neither own that work nor pay for it. */
export function isWorkflowTool(name: string): boolean {
  return /^(workflow$|workflow_|subagents_)/.test(name);
}

/** Whether the model reaches a tool through another, such as codemode, and is not shown it. */
export function isIndirect({ exposure }: ToolInfo): boolean {
  return exposure === "codemode" || exposure === "deferred";
}

/** List a session's tools: those that are on by default, and those that an agent must ask for. */
export function listTools(session: AgentSession): Pick<RegistrySnapshot, "tools" | "optionalTools"> {
  const active = session.getActiveToolNames();
  const known = session.getAllTools().filter(({ name, exposure }) => exposure !== "hidden" && !isWorkflowTool(name));
  const isOn = (tool: ToolInfo) => active.includes(tool.name) || isIndirect(tool);
  return {
    tools: known.filter(isOn).map(({ name }) => name),
    optionalTools: known.filter((tool) => !isOn(tool)).map(({ name }) => name),
  };
}

/** Return the file that a call of Pi's `write` or `edit` will change. An extension's `path` could mean anything. */
export function fileChangedBy(session: AgentSession, name: string, path: unknown): string | undefined {
  if ((name !== "write" && name !== "edit") || typeof path !== "string") return undefined;
  const isBuiltIn = session.getAllTools().find((tool) => tool.name === name)?.sourceInfo.source === "builtin";
  if (!isBuiltIn && !sandboxedWriters.has(session.getToolDefinition(name) ?? {})) return undefined;
  return resolveToolPath(name, path, session.sessionManager.getCwd());
}

/** Create Pi's `bash` tool, with the agent's environment instead of the host's. */
export function createBashTool(request: RunAgent, settings: SettingsManager, shell?: BashOperations): ToolDefinition {
  return defineTool(
    createBashToolDefinition(request.cwd, {
      operations: shell ?? localShell(settings.getShellPath()),
      commandPrefix: settings.getShellCommandPrefix(),
      spawnHook: (spawn) => ({ ...spawn, env: environmentOf(request, spawn.env) }),
    }),
  );
}

/** Create a sandboxed `bash`, `write` and `edit`. They replace Pi's, and any extension's tools of those names. */
export function sandboxedTools(request: RunAgent, sandbox: ToolSandbox, settings: SettingsManager): ToolDefinition[] {
  const bash = createBashTool(request, settings, sandboxedShell(sandbox, settings.getShellPath()));
  const writers = sandboxedFileTools(request, sandbox);
  for (const tool of writers) sandboxedWriters.add(tool);
  return [{ ...bash, description: `${bash.description} ${describeSandbox(sandbox)}` }, ...writers];
}

/** Create the sandboxed runner for the `!` commands of a person who has attached. */
export function createUserShell(request: RunAgent, sandbox: ToolSandbox, session: AgentSession): BashOperations {
  const { exec } = sandboxedShell(sandbox, session.settingsManager.getShellPath());
  return {
    exec: (command, cwd, options) => exec(command, cwd, { ...options, env: environmentOf(request, process.env) }),
  };
}

function environmentOf(request: RunAgent, piEnv: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const bin = join(getAgentDir(), "bin");
  const path = request.env.PATH?.split(delimiter) ?? [];
  const PATH = (path.includes(bin) ? path : [bin, ...path]).join(delimiter);
  return { ...request.env, ...Object.fromEntries(PI_VARIABLES.map((name) => [name, piEnv[name]])), PATH };
}

/** The script that writes a file. It refuses paths outside the workspace, as the sandbox's /tmp would lose them. */
const WRITE = `
  file=$(realpath -m -- "$1") || exit
  case $file in "$2"/*) ;; *) echo "It is outside the workspace, $2." >&2; exit 1 ;; esac
  mkdir -p -- "\${file%/*}" && cat > "$file"`;

/** Name no folder, since tools come first in the prefix that agents in different worktrees share. */
function describeSandbox({ network }: ToolSandbox): string {
  return (
    `Commands run in a sandbox${network ? "" : " with no network"}, and can write only in the working directory's project. ` +
    "Each has an empty /tmp of its own, and what it leaves in the background ends with it."
  );
}

/** Return a runner that puts each command inside the daemon's `bwrap` command line. */
function sandboxedShell({ command: bwrap }: ToolSandbox, shellPath: string | undefined): BashOperations {
  const outside = createLocalBashOperations({ shellPath: "/bin/sh" }); // Bash would first run $BASH_ENV.
  return {
    exec(command, cwd, options) {
      const { shell, args } = getShellConfig(shellPath);
      const words = [...bwrap, "--chdir", cwd, "--", shell, ...args, command];
      return outside.exec(`exec ${words.map(quoted).join(" ")}`, cwd, options);
    },
  };
}

/** Create a `write` and an `edit` that write from inside the sandbox, so no link can be swapped after a check. */
function sandboxedFileTools({ cwd, env }: RunAgent, { command, workspace }: ToolSandbox): ToolDefinition[] {
  const [bwrap = "", ...options] = command;
  const writeFile = (path: string, content: string) =>
    new Promise<void>((resolve, reject) => {
      const words = [...options, "--", "/bin/sh", "-c", WRITE, "write", path, workspace];
      const { stdin } = execFile(bwrap, words, { env }, (error, _, stderr) =>
        error ? reject(new Error(`The sandbox did not write ${path}. ${stderr.trim() || error.code}`)) : resolve(),
      );
      stdin?.on("error", () => {}).end(content); // A refusal closes the pipe.
    });
  const access = async (path: string) => void (await lstat(path)); // So `edit` picks the same spelling as Pi's own.
  const operations = { writeFile, mkdir: async () => {}, readFile: (path: string) => readFile(path), access };
  const [write, edit] = [createWriteToolDefinition(cwd, { operations }), createEditToolDefinition(cwd, { operations })];
  return [defineTool(write), defineTool(edit)];
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

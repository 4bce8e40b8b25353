/** Turns Claude Code's subagent files into roles. A file is read only on request, so a bad one harms no other agent. */

import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { type AgentPreparationContext as Context, WorkflowError } from "pi-extensible-workflows";
import { invalidMetadata, isMissingFile, readUtf8 } from "../util.ts";
import type { Role } from "./library.ts";

const FOLDER = join(".claude", "agents");
const FRONT_MATTER = /^\s*---[ \t]*\n(?<entries>.*?\n)?---.*?(?:\n|$)/s;

const READ_ONLY_AGENT = {
  tools: ["!write", "!edit", "grep", "find", "ls"],
  body: "Your task is to look, and to report. Change no file, by any tool or command.",
};
const BUILT_IN = new Map<string, Partial<Role>>([
  ["claude", {}],
  ["general-purpose", {}],
  ["Explore", READ_ONLY_AGENT],
  ["Plan", READ_ONLY_AGENT],
]);

/** Pi's tools for each of Claude Code's. Bookkeeping tools have none, and a name that is not listed is kept. */
const PI_TOOLS = new Map(
  Object.entries({
    Agent: ["agent"],
    Bash: ["bash"],
    BashOutput: [],
    Edit: ["edit"],
    Glob: ["find"],
    Grep: ["grep"],
    KillShell: [],
    LS: ["ls"],
    MultiEdit: ["edit"],
    NotebookEdit: ["edit"],
    NotebookRead: ["read"],
    Read: ["read"],
    Skill: [],
    Task: ["agent"],
    TodoWrite: [],
    ToolSearch: [],
    Write: ["write"],
  }),
);

/** Translate a list of Claude Code's tools to Pi's. A rule such as `Bash(git *)` stands for the whole tool. */
export function toPiTools(listed: unknown): string[] {
  const names = `${listed ?? ""}`.replace(/\([^)]*\)/g, "").match(/[^\s,[\]]+/g) ?? [];
  return names.flatMap((name) => PI_TOOLS.get(name) ?? [name]);
}

/** Return the role for an `agentType`, from the project's files, the user's, or Claude Code's built-in types. */
export async function findAgentType(wanted: string, context: Context): Promise<Role | undefined> {
  const name = withoutPlugin(wanted);
  for (const folder of searchFolders(context)) {
    const files = await agentFiles(folder);
    const file = files.find((each) => basename(each, ".md") === name) ?? (await findByDeclaredName(name, files));
    if (file) return readAgentFile(file, name, context);
  }
  const builtIn = BUILT_IN.get(name);
  return builtIn && { name, file: `builtin:${name}`, warnings: [], body: "", ...builtIn };
}

/** Build the error for an `agentType` that was not found, which lists the known ones. */
export async function unknownAgentTypeError(wanted: string, roles: string[], context: Context): Promise<Error> {
  const files = (await Promise.all(searchFolders(context).map(agentFiles))).flat();
  const known = new Set([...roles, ...BUILT_IN.keys(), ...files.map((file) => basename(file, ".md"))]);
  const advice = context.projectTrusted
    ? `Save it as ${FOLDER}/${withoutPlugin(wanted)}.md, or use one of: ${[...known].sort().join(", ")}.`
    : "The project is not trusted, so its agent types are left out. `--approve` trusts it.";
  return new WorkflowError("UNKNOWN_AGENT_TYPE", `The agent type '${wanted}' was not found. ${advice}`);
}

function withoutPlugin(type: string): string {
  return type.slice(type.lastIndexOf(":") + 1);
}

function searchFolders({ projectTrusted, projectCwd, cwd }: Context): string[] {
  return [...(projectTrusted ? foldersUpToRoot(projectCwd ?? cwd) : []), homedir()].map((home) => join(home, FOLDER));
}

/** Return `cwd` and its parents up to the repository's root, or only `cwd` if it is in no repository. */
function foldersUpToRoot(cwd: string): string[] {
  const folders: string[] = [];
  for (let folder = cwd; folder !== folders.at(-1); folder = dirname(folder)) {
    folders.push(folder);
    if (existsSync(join(folder, ".git"))) return folders;
  }
  return [cwd];
}

async function agentFiles(folder: string): Promise<string[]> {
  const names = await readdir(folder, { recursive: true }).catch((error) => {
    if (isMissingFile(error)) return [];
    throw invalidMetadata(`The agents in ${folder} cannot be read: ${error.message}`);
  });
  return names
    .filter((name) => /^[^.].*\.md$/.test(basename(name)))
    .sort()
    .map((name) => join(folder, name));
}

async function findByDeclaredName(name: string, files: string[]): Promise<string | undefined> {
  const contents = await Promise.all(files.map((file) => parseAgentFile(file).catch(() => undefined)));
  return files.find((_, at) => contents[at]?.entry("name") === name);
}

/** Split an agent file into entries and a body. It uses no YAML parser, as Claude Code accepts invalid YAML here. */
async function parseAgentFile(file: string) {
  const text = (await readUtf8(file)).replace(/\r\n?/g, "\n");
  const front = FRONT_MATTER.exec(text);
  if (!front && text.trimStart().startsWith("---")) throw new Error("its front matter has no closing ---");
  const entry = (key: string) =>
    new RegExp(`^${key}:(.*(?:\\n(?:[ \\t#-].*)?)*)`, "m")
      .exec(front?.groups?.entries ?? "")?.[1]
      ?.replace(/(?<=\s)#.*|^\s*-\s|^\s*[|>]-?$|["']/gm, " ")
      .trim();
  return { entry, body: text.slice(front?.[0].length).trim() };
}

async function readAgentFile(file: string, name: string, { options }: Context): Promise<Role> {
  try {
    const { entry, body } = await parseAgentFile(file);
    const [tools, model, effort, isolation] = ["tools", "model", "effort", "isolation"].map(entry);
    if (isolation && isolation !== options.isolation) {
      throw new Error(`it asks for isolation, which only a call can give. Add \`isolation: "worktree"\` to the call`);
    }
    const maxTurns = entry("maxTurns");
    if (maxTurns && !/^[1-9]\d{0,8}$/.test(maxTurns)) throw new Error("its maxTurns must be a whole number from 1");
    const allowed = !tools || /^(\*|all( tools)?)$/i.test(tools) ? [] : ["!*", ...toPiTools(tools)];
    return {
      name,
      file,
      warnings: [],
      body,
      tools: [...allowed, ...toPiTools(entry("disallowedTools")).map((tool) => `!${tool}`)],
      model: effort ? `${model || "inherit"}:${effort}` : model || undefined,
      maxTurns: maxTurns ? Number(maxTurns) : undefined,
    };
  } catch (error) {
    throw invalidMetadata(`The agent file ${file} cannot be used: ${(error as Error).message}`);
  }
}

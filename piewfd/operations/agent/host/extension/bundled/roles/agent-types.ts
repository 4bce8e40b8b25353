/** Claude Code's subagents, as roles. A file is read only if it is asked for, so a bad one harms no other agent. */

import { readdir } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { type AgentPreparationContext, WorkflowError } from "pi-extensible-workflows";
import { isAbsent, textOf } from "../../text.ts";
import { parse, type Role } from "./files.ts";

const FOLDER = join(".claude", "agents");
/** Descriptions are often not YAML, and nothing here needs one. */
const UNUSED_ENTRY = /^(?!(?:name|tools|disallowedTools|model|effort|isolation):)[A-Za-z].*\n(?:(?:[ \t-].*)?\n)*/gm;
const FRONT_MATTER = /^(\s*---[ \t]*\n)(.*?\n)(?=---)/s;

const READER = {
  tools: ["!write", "!edit", "grep", "find", "ls"],
  body: "Your task is to look, and to report. Change no file, by any tool or command.",
};
const BUILT_IN = new Map<string, Partial<Role>>([
  ["claude", {}],
  ["general-purpose", {}],
  ["Explore", READER],
  ["Plan", READER],
]);

/** Those with none only keep Claude Code's own books. Any name that is not here is asked of Pi as it is. */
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

/** Selectors for a list of Claude Code's tools. A rule in brackets, as in `Bash(git *)`, stands for the whole tool. */
export function piTools(listed: unknown): string[] {
  const names = `${listed ?? ""}`.replace(/\([^)]*\)/g, "").match(/[^\s,]+/g) ?? [];
  return names.flatMap((name) => PI_TOOLS.get(name) ?? [name]);
}

export async function agentType(wanted: string, context: AgentPreparationContext): Promise<Role | undefined> {
  const name = withoutPlugin(wanted);
  for (const folder of foldersOf(context)) {
    const files = await agentFiles(folder);
    const file = files.find((each) => basename(each, ".md") === name) ?? (await declaring(name, files));
    if (file) return read(file, name, context);
  }
  const builtIn = BUILT_IN.get(name);
  return builtIn && { name, file: `builtin:${name}`, doubts: [], body: "", ...builtIn };
}

export async function unknownType(wanted: string, roles: string[], context: AgentPreparationContext): Promise<Error> {
  const files = (await Promise.all(foldersOf(context).map(agentFiles))).flat();
  const known = new Set([...roles, ...BUILT_IN.keys(), ...files.map((file) => basename(file, ".md"))]);
  const advice = context.projectTrusted
    ? `Save it as ${FOLDER}/${withoutPlugin(wanted)}.md, or use one of: ${[...known].sort().join(", ")}.`
    : "The project is not trusted, so its own are left out. `--approve` trusts it.";
  return new WorkflowError("UNKNOWN_AGENT_TYPE", `The agent type '${wanted}' was not found. ${advice}`);
}

function withoutPlugin(type: string): string {
  return type.slice(type.lastIndexOf(":") + 1);
}

function foldersOf({ projectTrusted, projectCwd, cwd }: AgentPreparationContext): string[] {
  return [...(projectTrusted ? [projectCwd ?? cwd] : []), homedir()].map((home) => join(home, FOLDER));
}

async function agentFiles(folder: string): Promise<string[]> {
  const names = await readdir(folder, { recursive: true }).catch((error) => {
    if (isAbsent(error)) return [];
    throw new WorkflowError("INVALID_METADATA", `The agents in ${folder} cannot be read: ${error.message}`);
  });
  return names
    .filter((name) => /^[^.].*\.md$/.test(basename(name)))
    .sort()
    .map((name) => join(folder, name));
}

async function declaring(name: string, files: string[]): Promise<string | undefined> {
  const contents = await Promise.all(files.map((file) => contentOf(file).catch(() => undefined)));
  return files.find((_, at) => contents[at]?.frontmatter.name === name);
}

async function contentOf(file: string): Promise<ReturnType<typeof parse>> {
  const text = (await textOf(file)).replace(/\r\n?/g, "\n");
  const blank = (entry: string) => entry.replace(/.+/g, "");
  return parse(text.replace(FRONT_MATTER, (_, fence, entries) => fence + entries.replace(UNUSED_ENTRY, blank)));
}

async function read(file: string, name: string, { options }: AgentPreparationContext): Promise<Role> {
  try {
    const { frontmatter, body } = await contentOf(file);
    const { tools, disallowedTools, model, effort, isolation } = frontmatter;
    if (isolation && isolation !== options.isolation) {
      throw new Error(`it asks for isolation, which only a call can give. Add \`isolation: "worktree"\` to the call`);
    }
    const allowed = tools == null ? [] : ["!*", ...piTools(tools)];
    return {
      name,
      file,
      doubts: [],
      body: body.trim(),
      tools: [...allowed, ...piTools(disallowedTools).map((tool) => `!${tool}`)],
      model: model || effort ? `${model ?? "inherit"}${effort ? `:${effort}` : ""}` : undefined,
    };
  } catch (error) {
    throw new WorkflowError("INVALID_METADATA", `The agent file ${file} cannot be used: ${(error as Error).message}`);
  }
}

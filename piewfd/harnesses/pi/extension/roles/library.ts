/**
 * Reads and validates a project's role files, and the settings that all roles share.
 *
 * Roles come from `piewfd/roles`, extensions, the user and the project. The last one of a name wins.
 */

import { readdir, realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { CONFIG_DIR_NAME, parseFrontmatter } from "@earendil-works/pi-coding-agent";
import {
  type AgentResourceSelectors,
  type ContextFileScope,
  WorkflowError,
  type WorkflowExtensionSettings,
} from "pi-extensible-workflows";
import {
  type Check,
  contextScopes,
  flag,
  invalidMetadata,
  isMissingFile,
  isObject,
  isText,
  listOf,
  readUtf8,
  splitThinkingLevel,
} from "../util.ts";

const FOLDER = "pi-ext-roles";
const OLD_FOLDER = "pi-extensible-workflows";

export type RoleLibrary = {
  roles: Map<string, Role>;
  /** Why no role can be used. With only some roles loaded, a name could fall through to one that allows more. */
  rolesError?: WorkflowError;
  /** The user's shared settings, and then the project's. */
  shared: SharedSettings[];
  sharedError?: WorkflowError;
  /** Whether the user has added anything. */
  custom: boolean;
};

type Packaged = { folder: string | URL; owner: string };
/** Where roles are looked for. `project` is absent if the project is not trusted. */
type Places = { packaged: Packaged[]; agentDir: string; project?: string };

let bundled: Promise<RoleLibrary> | undefined;

/** Return the default roles, which are read once. */
export function bundledLibrary(): Promise<RoleLibrary> {
  bundled ??= readRoleFolder(fileURLToPath(new URL("../../../../roles", import.meta.url))).then((roles = []) => ({
    roles: new Map(roles.map((role) => [role.name, { ...role, bundled: true }])),
    shared: [],
    custom: false,
  }));
  return bundled;
}

/** Read all roles and shared settings. Errors are stored in the library, and thrown when an agent needs it. */
export async function readLibrary({ packaged, agentDir, project }: Places): Promise<RoleLibrary> {
  const homes = [agentDir, ...(project ? [join(project, CONFIG_DIR_NAME)] : [])];
  const library: RoleLibrary = { roles: new Map((await bundledLibrary()).roles), shared: [], custom: false };
  try {
    const added = await packagedRoles(packaged);
    for (const folder of homes.flatMap(roleFolders)) {
      added.push(...((await readRoleFolder(folder)) ?? []));
    }
    for (const role of added) library.roles.set(role.name, role);
    library.custom = added.length > 0;
  } catch (error) {
    library.rolesError = error as WorkflowError;
    library.roles.clear();
  }
  try {
    const files = await Promise.all(homes.map((home) => readSharedSettings(join(home, FOLDER, "settings.json"))));
    library.shared = files.filter((each) => each !== undefined);
  } catch (error) {
    library.sharedError = error as WorkflowError;
  }
  library.custom ||= Boolean(library.shared.length > 0 || library.rolesError || library.sharedError);
  return library;
}

export function roleFolders(home: string): string[] {
  return [OLD_FOLDER, FOLDER].map((folder) => join(home, folder, "roles"));
}

async function packagedRoles(packaged: Packaged[]): Promise<Role[]> {
  const found = new Map<string, Role>();
  for (const { folder, owner } of packaged) {
    const path = `${folder}`.startsWith("file:") ? fileURLToPath(folder) : resolve(dirname(owner), `${folder}`);
    const roles = await readRoleFolder(path);
    if (!roles) throw invalidMetadata(`${owner} has ${path} in its roleDirectories, and there is no such folder.`);
    for (const role of roles) {
      const otherFile = found.get(role.name)?.file ?? role.file;
      if (otherFile !== role.file)
        throw invalidMetadata(`Both ${otherFile} and ${role.file} define the role ${role.name}. Rename one.`);
      found.set(role.name, { ...role, extension: owner });
    }
  }
  return [...found.values()];
}

/** Read a folder's roles, or return undefined if it is missing. Dot files, which editors leave, are skipped. */
async function readRoleFolder(folder: string): Promise<Role[] | undefined> {
  const names = await readdir(folder).catch((error) => {
    if (!isMissingFile(error)) throw invalidMetadata(`The roles in ${folder} cannot be read: ${error.message}`);
  });
  const files = names?.filter((name) => name.endsWith(".md") && !name.startsWith("."));
  return files && Promise.all(files.sort().map((name) => readRole(join(folder, name))));
}

/** The resource selectors and extension settings that a role or the shared settings can give. */
type Policy = AgentResourceSelectors & { extensionSettings?: WorkflowExtensionSettings };
type SharedSettings = Policy & { modelAliases?: Record<string, string> };
export type Role = Policy & {
  name: string;
  file: string;
  /** The path of the extension that provides the role. */
  extension?: string;
  bundled?: boolean;
  /** Warnings about parts of the file that have no effect. */
  warnings: string[];
  body: string;
  description?: string;
  model?: string;
  contextFiles?: ContextFileScope[];
  overrideSystemPrompt?: boolean;
  /** Only Claude Code's agent files have one. */
  maxTurns?: number;
};

type Fields = Record<string, Check>;

const selectors: Check = ['a list of selectors, such as ["!*", read]', listOf((s) => isText(s) && s !== "!")];
const POLICY: Fields = {
  tools: selectors,
  skills: selectors,
  extensions: selectors,
  extensionSettings: ["a map", isObject],
};
const SHARED: Fields = {
  ...POLICY,
  modelAliases: ["a map of names to models", (value) => isObject(value) && Object.values(value).every(isText)],
};
const ROLE: Fields = {
  ...POLICY,
  description: ["one line of up to 1,024 characters", (value) => isText(value) && /^.{1,1024}$/u.test(value.trim())],
  model: [
    "an alias, or provider/model:thinking",
    (value) => isText(value) && (!value.includes("/") || splitThinkingLevel(value).length > 1),
  ],
  contextFiles: contextScopes,
  overrideSystemPrompt: flag,
  override_system_prompt: flag,
  is_system_prompt: flag,
};
const STRAY_KEY = new RegExp(`^(${Object.keys(ROLE).join("|")}):`, "m");
const REMOVED_KEYS = new Map([
  ["thinking", "the thinking level is part of `model`, as in provider/model:high"],
  ["disabledAgentResources", 'disabledAgentResources has been replaced by selectors, such as "!name" in `skills`'],
]);

/** Read a role's Markdown file. Throw INVALID_METADATA, with the reason, if it cannot be used. */
export async function readRole(file: string): Promise<Role> {
  try {
    const text = await readUtf8(file);
    const [{ frontmatter, body }, isFenced] = [parseYamlFrontMatter(text), text.trimStart().startsWith("---")];
    if (isFenced && !/[\r\n]---/.test(text.trimStart())) throw new Error("its front matter has no closing ---");
    if (!isObject(frontmatter)) throw new Error("its front matter must be keys with values");
    for (const key of Object.keys(frontmatter)) rejectMisspelledKey(key);
    const known = await readFields(frontmatter, ROLE, file);
    const { override_system_prompt, is_system_prompt, description, ...fields } = known;
    return {
      overrideSystemPrompt: override_system_prompt ?? is_system_prompt,
      ...fields,
      description: description?.trim(),
      name: basename(file, ".md"),
      file,
      warnings: isFenced ? ignoredKeys(frontmatter) : strayKeys(text),
      body: body.trim(),
    };
  } catch (error) {
    throw invalidMetadata(`The role file ${file} cannot be used: ${(error as Error).message}`);
  }
}

/** Read a `pi-ext-roles/settings.json`, or return undefined if there is none. */
export async function readSharedSettings(file: string): Promise<SharedSettings | undefined> {
  let code = "CONFIG_ERROR";
  try {
    const content: unknown = JSON.parse(await readUtf8(file));
    code = "INVALID_SETTINGS";
    if (!isObject(content)) throw new Error("it must be one JSON object");
    const unknown = Object.keys(content).find((key) => !Object.hasOwn(SHARED, key));
    if (unknown) throw new Error(`it has the unknown key "${unknown}". Its keys are ${Object.keys(SHARED).join(", ")}`);
    return await readFields(content, SHARED, file);
  } catch (error) {
    if (isMissingFile(error)) return undefined;
    throw new WorkflowError(code, `The roles' settings in ${file} cannot be used: ${(error as Error).message}`);
  }
}

/** Parse the front matter. An error gets the file's line number, since YAML counts from the line after `---`. */
function parseYamlFrontMatter(text: string): ReturnType<typeof parseFrontmatter> {
  try {
    return parseFrontmatter(text.trimStart());
  } catch (error) {
    const { message, linePos } = error as Error & { linePos?: [{ line: number }] };
    if (!linePos) throw error;
    const line = lineAt(text, text.indexOf("---")) + linePos[0].line;
    throw new Error(`its line ${line} is not valid YAML. ${message.replace(/ at line \d+, column .*/s, "")}`);
  }
}

function lineAt(text: string, index: number): number {
  return text.slice(0, index).split(/\r\n?|\n/).length;
}

/** Warn of each unknown key. It is not an error, as other programs share these files, but it may mean to restrict. */
function ignoredKeys(frontmatter: object): string[] {
  return Object.keys(frontmatter)
    .filter((key) => key !== "name" && !Object.hasOwn(ROLE, key))
    .map((key) => {
      const advice = /tool/i.test(key) ? ' To take a tool away, put "!name" in `tools`.' : "";
      return `has \`${key}\`, which is not a role setting and has no effect.${advice}`;
    });
}

/** Warn of a role's key in a file that has no front matter. */
function strayKeys(text: string): string[] {
  const stray = STRAY_KEY.exec(text);
  if (!stray) return [];
  const place = `\`${stray[1]}\` on its line ${lineAt(text, stray.index)}`;
  return [`has ${place}, where it has no effect. Front matter must begin the file, between two lines of ---.`];
}

/** Throw for a removed key or a near miss such as `tool:`, because ignoring it would lift a restriction. */
function rejectMisspelledKey(key: string): void {
  if (REMOVED_KEYS.has(key)) throw new Error(REMOVED_KEYS.get(key));
  const stem = (name: string) => name.toLowerCase().replace(/[_-]|s$/g, "");
  const meant = Object.hasOwn(ROLE, key) ? undefined : Object.keys(ROLE).find((name) => stem(name) === stem(key));
  if (meant) throw new Error(`write \`${key}\` as \`${meant}\``);
}

/** Validate and return the known keys of `content`. */
async function readFields(content: object, fields: Fields, file: string) {
  const given = Object.entries(content).filter(([key]) => Object.hasOwn(fields, key));
  for (const [key, [expected, isValid]] of Object.entries(fields)) {
    if (key in content && !isValid(Reflect.get(content, key))) throw new Error(`\`${key}\` must be ${expected}`);
  }
  const values = Object.fromEntries(given);
  for (const kind of ["tools", "skills", "extensions"]) {
    const curly = values[kind]?.find((selector: string) => /^!?[\p{Pi}\p{Pf}„‚]/u.test(selector));
    if (curly) throw new Error(`\`${kind}\` has ${curly} in curly quotes. Use straight ones`);
  }
  if (values.extensions) {
    const folder = await realpath(dirname(file));
    values.extensions = values.extensions.map((selector: string) => anchorToFolder(selector, folder));
  }
  return values;
}

/** Make a relative selector start at `folder`, whose own glob characters are escaped. */
function anchorToFolder(selector: string, folder: string): string {
  const pattern = selector.replace(/^!/, "");
  if (/^(\*\*?$|\*\*\/|builtin:|file:|~|\/)/.test(pattern)) return selector;
  return (pattern === selector ? "" : "!") + join(folder.replace(/[\\*?[\]{}()]/g, "\\$&"), pattern);
}

/** Parses and validates role files, and the settings file that all roles share. */

import { realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { parseFrontmatter } from "@earendil-works/pi-coding-agent";
import {
  type AgentResourceSelectors,
  type ContextFileScope,
  WorkflowError,
  type WorkflowExtensionSettings,
} from "pi-extensible-workflows";
import { isMissingFile, isObject, isText, readUtf8, splitThinkingLevel } from "../util.ts";

/** The resource selectors and extension settings that a role or the shared settings can give. */
export type Policy = AgentResourceSelectors & { extensionSettings?: WorkflowExtensionSettings };
export type SharedSettings = Policy & { modelAliases?: Record<string, string> };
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
};

/** For each key: a description of its valid values, and the check for them. */
type Fields = Record<string, [expected: string, isValid: (value: unknown) => boolean]>;

const listOf = (isValid: (each: unknown) => boolean) => (value: unknown) =>
  Array.isArray(value) && value.every(isValid);

const selectors: Fields[string] = ['a list of selectors, such as ["!*", read]', listOf((s) => isText(s) && s !== "!")];
const flag: Fields[string] = ["true or false", (value) => typeof value === "boolean"];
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
  contextFiles: ["a list of global, project and cwd", listOf((each) => /^(global|project|cwd)$/.test(`${each}`))],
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
    const { override_system_prompt, is_system_prompt, description, ...fields } = await readFields(
      frontmatter,
      ROLE,
      file,
    );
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
    throw new WorkflowError("INVALID_METADATA", `The role file ${file} cannot be used: ${(error as Error).message}`);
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
      return `has \`${key}\`, which is no key of a role's and has no effect.${advice}`;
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

/** Reads one role file, or one file of the settings that roles share. */

import { realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { parseFrontmatter } from "@earendil-works/pi-coding-agent";
import {
  type AgentResourceSelectors,
  type ContextFileScope,
  WorkflowError,
  type WorkflowExtensionSettings,
} from "pi-extensible-workflows";
import { isMissingFile, isObject, isText, readUtf8 } from "../util.ts";

export type Policy = AgentResourceSelectors & { extensionSettings?: WorkflowExtensionSettings };
export type SharedSettings = Policy & { modelAliases?: Record<string, string> };
export type Role = Policy & {
  name: string;
  file: string;
  /** The file of the extension that brings it. */
  extension?: string;
  bundled?: boolean;
  /** What the file says to no effect. */
  doubts: string[];
  body: string;
  description?: string;
  model?: string;
  contextFiles?: ContextFileScope[];
  overrideSystemPrompt?: boolean;
};

type Fields = Record<string, [expected: string, isValid: (value: unknown) => boolean]>;

export const THINKING_SUFFIX = /:(off|minimal|low|medium|high|xhigh|max)$/;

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
    (value) => isText(value) && (!value.includes("/") || THINKING_SUFFIX.test(value)),
  ],
  contextFiles: ["a list of global, project and cwd", listOf((each) => /^(global|project|cwd)$/.test(`${each}`))],
  overrideSystemPrompt: flag,
  override_system_prompt: flag,
  is_system_prompt: flag,
};
const STRAY_KEY = new RegExp(`^(${Object.keys(ROLE).join("|")}):`, "m");
const REMOVED_KEYS = new Map([
  ["thinking", "the thinking level is part of `model`, as in provider/model:high"],
  ["disabledAgentResources", 'disabledAgentResources has given way to selectors, such as "!name" in `skills`'],
]);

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
      doubts: isFenced ? ignoredKeys(frontmatter) : strayKeys(text),
      body: body.trim(),
    };
  } catch (error) {
    throw new WorkflowError("INVALID_METADATA", `The role file ${file} cannot be used: ${(error as Error).message}`);
  }
}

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

/** YAML counts its lines from the first after `---`, and quotes the bad one below its message. */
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

/** Other programs share these files, so a key of theirs is no error. It may be meant to restrict, all the same. */
function ignoredKeys(frontmatter: object): string[] {
  return Object.keys(frontmatter)
    .filter((key) => key !== "name" && !Object.hasOwn(ROLE, key))
    .map((key) => {
      const advice = /tool/i.test(key) ? ' To take a tool away, put "!name" in `tools`.' : "";
      return `has \`${key}\`, which is no key of a role's and has no effect.${advice}`;
    });
}

/** For a file with no front matter. */
function strayKeys(text: string): string[] {
  const stray = STRAY_KEY.exec(text);
  if (!stray) return [];
  const place = `\`${stray[1]}\` on its line ${lineAt(text, stray.index)}`;
  return [`has ${place}, where it has no effect. Front matter must begin the file, between two lines of ---.`];
}

/** These can only be slips, and passing over `tool:` would lift a restriction. */
function rejectMisspelledKey(key: string): void {
  if (REMOVED_KEYS.has(key)) throw new Error(REMOVED_KEYS.get(key));
  const stem = (name: string) => name.toLowerCase().replace(/[_-]|s$/g, "");
  const meant = Object.hasOwn(ROLE, key) ? undefined : Object.keys(ROLE).find((name) => stem(name) === stem(key));
  if (meant) throw new Error(`write \`${key}\` as \`${meant}\``);
}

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

/** A relative path starts at the file's folder, whose own brackets and braces are no pattern. */
function anchorToFolder(selector: string, folder: string): string {
  const pattern = selector.replace(/^!/, "");
  if (/^(\*\*?$|\*\*\/|builtin:|file:|~|\/)/.test(pattern)) return selector;
  return (pattern === selector ? "" : "!") + join(folder.replace(/[\\*?[\]{}()]/g, "\\$&"), pattern);
}

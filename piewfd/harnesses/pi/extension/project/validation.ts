/** Validates the shape of an extension's registration, and of the configuration that a preparation hook leaves. */

import { type AgentPreparation, WorkflowError, type WorkflowExtension } from "pi-extensible-workflows";
import { isObject, isText } from "../util.ts";

/** A description of the valid values, and the check for them. */
type Check = [expected: string, isValid: (value: unknown) => boolean];
/** The check for each field of an object. An optional field's name ends in `?`. */
type Shape = Record<string, Check>;

const text: Check = ["text that is not blank", isText];
const anyText: Check = ["text", (value) => typeof value === "string"];
const flag: Check = ["true or false", (value) => typeof value === "boolean"];
const callable: Check = ["a function", (value) => typeof value === "function"];
const object: Check = ["an object", isObject];
const number: Check = ["a finite number", Number.isFinite];
const version: Check = [
  "a version such as 1.0.0",
  (value) => /^\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?$/.test(`${value}`),
];
const names: Check = [
  "a list of distinct names",
  (value) => Array.isArray(value) && value.every(isText) && new Set(value).size === value.length,
];
const folders: Check = [
  "a list of paths or URLs",
  (value) => Array.isArray(value) && value.every((each) => each instanceof URL || isText(each)),
];

/** For each kind of thing that can be registered by name: the pattern of its names, and its fields. */
const NAMED = {
  functions: [/^[A-Za-z_$][\w$]*$/, { description: text, input: object, output: object, run: callable }],
  modelAliases: [/^[A-Za-z][\w-]*$/, { resolve: callable }],
  agentPreparationHooks: [/\S/, { "priority?": number, "optionsSchema?": object, "optIn?": flag, prepare: callable }],
  agentSetupHooks: [/\S/, { "priority?": number, setup: callable }],
  agentAttemptActions: [
    /\S/,
    { label: text, visible: callable, run: callable, "visibleStandalone?": callable, "runStandalone?": callable },
  ],
} satisfies Record<string, [RegExp, Shape]>;

export type Kind = keyof typeof NAMED;
export const KINDS = Object.keys(NAMED) as Kind[];

const EXTENSION: Shape = {
  version,
  headline: text,
  "description?": anyText,
  "source?": text,
  "dependencies?": names,
  "validateSettings?": callable,
  "roleDirectories?": folders,
  ...Object.fromEntries(KINDS.map((kind) => [`${kind}?`, object])),
};

const selectors: Check = ["a list of selectors", (value) => Array.isArray(value) && value.every(isText)];
const PREPARATION: Shape = {
  "label?": text,
  "model?": text,
  tools: selectors,
  skills: selectors,
  extensions: selectors,
  "contextFiles?": [
    "a list of global, project and cwd",
    (value) => Array.isArray(value) && value.every((each) => ["global", "project", "cwd"].includes(each)),
  ],
  "systemPrompt?": anyText,
  systemPromptAppend: anyText,
  settings: object,
};

export function validatePreparation(configuration: AgentPreparation): void {
  requireFields(configuration, PREPARATION, "The configuration");
}

/** Throw if a registration is malformed or empty. Clashes with other registrations are the registry's to find. */
export function validateRegistration(extension: WorkflowExtension): void {
  requireFields(extension, EXTENSION, "The registration");
  for (const kind of KINDS) {
    const [pattern, shape] = NAMED[kind];
    for (const [name, member] of Object.entries(extension[kind] ?? {})) {
      if (!pattern.test(name))
        throw invalid(`${JSON.stringify(name)} in ${kind} is not a name that matches ${pattern}.`);
      requireFields(member, shape, `${kind}.${name}`);
    }
  }
  for (const [name, { input, output }] of Object.entries(extension.functions ?? {})) {
    if (Reflect.get(input, "type") !== "object" || !hasShapeKeyword(output)) {
      const reason = `functions.${name} needs an input schema of type "object", and an output schema with a type.`;
      throw new WorkflowError("INVALID_SCHEMA", reason);
    }
  }
  for (const [name, { optionsSchema }] of Object.entries(extension.agentPreparationHooks ?? {})) {
    if (
      optionsSchema &&
      !(hasShapeKeyword(optionsSchema) && isObject(Reflect.get(optionsSchema, "properties") ?? {}))
    ) {
      const reason = `agentPreparationHooks.${name} needs an optionsSchema with a type, and an object for properties.`;
      throw new WorkflowError("INVALID_SCHEMA", reason);
    }
  }
  const offersNamed = KINDS.some((kind) => Object.keys(extension[kind] ?? {}).length > 0);
  if (!offersNamed && !extension.validateSettings && !extension.roleDirectories?.length) {
    throw invalid(`The registration is empty. Give it validateSettings, or one of ${KINDS.join(", ")}.`);
  }
}

function hasShapeKeyword(schema: object): boolean {
  return ["type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum"].some((keyword) => keyword in schema);
}

function requireFields(value: unknown, shape: Shape, what: string): void {
  if (!isObject(value)) throw invalid(`${what} must be an object.`);
  const known = Object.keys(shape).map((key) => key.replace("?", ""));
  const unknown = Object.keys(value).find((key) => !known.includes(key));
  if (unknown) throw invalid(`${what} has the unknown key "${unknown}". Its keys are ${known.join(", ")}.`);
  for (const [key, [expected, isValid]] of Object.entries(shape)) {
    const name = key.replace("?", "");
    if (value[name] === undefined ? name === key : !isValid(value[name])) {
      throw invalid(`${what} needs its ${name} to be ${expected}.`);
    }
  }
}

function invalid(message: string): WorkflowError {
  return new WorkflowError("INVALID_METADATA", message);
}

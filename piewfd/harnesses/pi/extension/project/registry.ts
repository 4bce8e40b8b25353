/** Validates and collects what a project's extensions pass to `registerWorkflowExtension`. */

import { AsyncLocalStorage } from "node:async_hooks";
import { dirname } from "node:path";
import { type AgentPreparation, REGISTRAR, WorkflowError, type WorkflowExtension } from "pi-extensible-workflows";
import { REGISTRY, type WorkflowRegistryApi } from "pi-extensible-workflows/registry";
import { isInFolderOf, stackFrames } from "../extension-errors.ts";
import { type Check, contextScopes, flag, invalidMetadata, isObject, isText, listOf } from "../util.ts";
import type { Registered } from "../wire.ts";

const DEFAULT_PRIORITY = 10;
/** The names that scripts already have, or may not use. JavaScript's own globals are checked separately. */
const RESERVED = new Set(
  `agent args ask checkpoint log parallel phase pipeline prompt shell tools withWorktree workflow
  exports extensions module require workflow_catalog XMLHttpRequest`.split(/\s+/),
);

/** One registered extension. `file` is its entry point, or `builtin:NAME`. */
type Registration = { extension: WorkflowExtension; file: string };
/** One named function, alias, hook or action, with the registration that it came from. */
export type Entry<K extends Kind> = Registration & { name: string; member: NonNullable<WorkflowExtension[K]>[string] };

/** A project's registrations. It is filled while the extensions load, and then frozen. */
export class Registry {
  registrations: Registration[] = [];
  frozen = false;
  #failed: string[] = [];

  add(extension: WorkflowExtension, file: string): void {
    if (this.frozen) {
      throw new WorkflowError("REGISTRY_FROZEN", "Register in the extension's factory, before the session starts.");
    }
    validateRegistration(extension);
    for (const kind of KINDS) {
      for (const name of Object.keys(extension[kind] ?? {})) this.#requireUnusedName(kind, name);
    }
    this.registrations.push({ extension, file });
  }

  /** Remove the registrations of extensions that then failed to load. */
  drop(failed: string[]): void {
    this.registrations = this.registrations.filter(({ file }) => !failed.includes(file));
    this.#failed = failed;
  }

  /** List the entries of one kind, by priority and then by name. */
  all<K extends Kind>(kind: K): Entry<K>[] {
    const entries = this.registrations.flatMap((registration) =>
      Object.entries(registration.extension[kind] ?? {}).map(([name, member]) => ({ ...registration, name, member })),
    );
    const priority = ({ member }: Entry<K>) => Reflect.get(Object(member), "priority") ?? DEFAULT_PRIORITY;
    return (entries as Entry<K>[]).sort((a, b) => priority(a) - priority(b) || (a.name < b.name ? -1 : 1));
  }

  find<K extends Kind>(kind: K, name: string): Entry<K> | undefined {
    return this.all(kind).find((entry) => entry.name === name);
  }

  /** Return an entry that an earlier snapshot found, or throw, because going on without it could lift a restriction. */
  require<K extends Kind>(kind: K, name: string): Entry<K> {
    const entry = this.find(kind, name);
    if (entry) return entry;
    throw new WorkflowError("CONFIG_ERROR", `No extension registers ${kind}.${name} any more. Retry the run.`);
  }

  /** Summarize the registrations for a snapshot. */
  describe(): Registered {
    return {
      custom: this.registrations.some(({ file }) => !file.startsWith("builtin:")),
      setupHooks: this.all("agentSetupHooks").map(({ name }) => name),
      attemptActions: this.all("agentAttemptActions").map(({ name }) => name),
      functions: this.all("functions").map(({ name, member, extension, file }) => ({
        name,
        version: extension.version,
        headline: extension.headline,
        description: member.description,
        input: { ...member.input },
        output: { ...member.output },
        file,
        source: extension.source,
        dependencies: [...(extension.dependencies ?? [])],
      })),
      aliases: this.all("modelAliases").map(({ name, extension: { version, headline }, file }) => ({
        name,
        kind: "dynamic",
        provenance: file,
        version,
        headline,
      })),
      validatesSettings: this.registrations.some(({ extension }) => extension.validateSettings),
      preparationHooks: this.all("agentPreparationHooks").map(({ name, file, member: { optionsSchema, optIn } }) => ({
        name,
        file,
        optionsSchema: { ...optionsSchema },
        optIn,
      })),
      failed: this.#failed,
    };
  }

  #requireUnusedName(kind: Kind, name: string): void {
    const earlier = this.find(kind, name);
    if (earlier) {
      const code = kind === "functions" ? "GLOBAL_COLLISION" : "DUPLICATE_NAME";
      throw new WorkflowError(code, `${kind}.${name} is already registered by ${earlier.file}. Rename one of them.`);
    }
    if (kind === "functions" && (RESERVED.has(name) || Object.hasOwn(globalThis, name))) {
      throw new WorkflowError("GLOBAL_COLLISION", `Scripts already use the name ${name}. Choose another.`);
    }
  }
}

/** Where registrations go now. Factories run again in each agent's session, where it is unset and they are ignored. */
const activeRegistry = new AsyncLocalStorage<{ registry: Registry; extensions: string[] }>();

const api: WorkflowRegistryApi = {
  get frozen() {
    return activeRegistry.getStore()?.registry.frozen ?? true;
  },
  register,
  agentPreparationHooks: () => activeRegistry.getStore()?.registry.all("agentPreparationHooks") ?? [],
};

/** Run `work` with `registry` as the one that `pi-extensible-workflows` uses. `extensions` are the possible callers. */
export function withRegistry<T>(registry: Registry, extensions: string[], work: () => T): T {
  Reflect.set(globalThis, REGISTRAR, register);
  // The original pi-extensible-workflows package replaces a registry that has no active host.
  Reflect.set(globalThis, REGISTRY, { api, activeHosts: 1 });
  return activeRegistry.run({ registry, extensions }, work);
}

function register(extension: WorkflowExtension): void {
  const active = activeRegistry.getStore();
  try {
    active?.registry.add(extension, callingExtension(active.extensions));
  } catch (error) {
    // Pi keeps only the message of what a factory throws.
    throw error instanceof WorkflowError ? new WorkflowError(error.code, `${error.code}: ${error.message}`) : error;
  }
}

function callingExtension(extensions: string[]): string {
  const callers = stackFrames(new Error()).map(({ file }) => file);
  const files = extensions.filter((path) => !path.startsWith("builtin:"));
  const deepestFirst = files.toSorted((a, b) => dirname(b).length - dirname(a).length);
  const named = files.find((path) => callers.includes(path));
  return named ?? deepestFirst.find((path) => callers.some((file) => isInFolderOf(file, path))) ?? "an extension";
}

/** The check for each field of an object. An optional field's name ends in `?`. */
type Shape = Record<string, Check>;

const text: Check = ["text that is not blank", isText];
const anyText: Check = ["text", (value) => typeof value === "string"];
const callable: Check = ["a function", (value) => typeof value === "function"];
const object: Check = ["an object", isObject];
const number: Check = ["a finite number", Number.isFinite];
const SEMANTIC_VERSION = /^\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?$/;
const version: Check = ["a version such as 1.0.0", (value) => SEMANTIC_VERSION.test(`${value}`)];
const names: Check = [
  "a list of distinct names",
  (value) => Array.isArray(value) && value.every(isText) && new Set(value).size === value.length,
];
const folders: Check = ["a list of paths or URLs", listOf((each) => each instanceof URL || isText(each))];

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

type Kind = keyof typeof NAMED;
const KINDS = Object.keys(NAMED) as Kind[];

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

const selectors: Check = ["a list of selectors", listOf(isText)];
const PREPARATION: Shape = {
  "label?": text,
  "model?": text,
  tools: selectors,
  skills: selectors,
  extensions: selectors,
  "contextFiles?": contextScopes,
  "systemPrompt?": anyText,
  systemPromptAppend: anyText,
  settings: object,
  "maxTurns?": ["a whole number from 1", (value) => Number.isSafeInteger(value) && Number(value) >= 1],
};

/** Throw if a preparation hook has left a malformed configuration. */
export function validatePreparation(configuration: AgentPreparation): void {
  requireFields(configuration, PREPARATION, "The configuration");
}

/** Throw if a registration is malformed or empty. `Registry` checks for clashes with other registrations. */
function validateRegistration(extension: WorkflowExtension): void {
  requireFields(extension, EXTENSION, "The registration");
  for (const kind of KINDS) {
    const [pattern, shape] = NAMED[kind];
    for (const [name, member] of Object.entries(extension[kind] ?? {})) {
      if (!pattern.test(name))
        throw invalidMetadata(`${JSON.stringify(name)} in ${kind} is not a name that matches ${pattern}.`);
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
    if (!optionsSchema) continue;
    if (!hasShapeKeyword(optionsSchema) || !isObject(Reflect.get(optionsSchema, "properties") ?? {})) {
      const reason = `agentPreparationHooks.${name} needs an optionsSchema with a type, and an object for properties.`;
      throw new WorkflowError("INVALID_SCHEMA", reason);
    }
  }
  const offersNamed = KINDS.some((kind) => Object.keys(extension[kind] ?? {}).length > 0);
  if (!offersNamed && !extension.validateSettings && !extension.roleDirectories?.length) {
    throw invalidMetadata(`The registration is empty. Give it validateSettings, or one of ${KINDS.join(", ")}.`);
  }
}

function hasShapeKeyword(schema: object): boolean {
  return ["type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum"].some((keyword) => keyword in schema);
}

function requireFields(value: unknown, shape: Shape, what: string): void {
  if (!isObject(value)) throw invalidMetadata(`${what} must be an object.`);
  const known = Object.keys(shape).map((key) => key.replace("?", ""));
  const unknown = Object.keys(value).find((key) => !known.includes(key));
  if (unknown) throw invalidMetadata(`${what} has the unknown key "${unknown}". Its keys are ${known.join(", ")}.`);
  for (const [key, [expected, isValid]] of Object.entries(shape)) {
    const name = key.replace("?", "");
    if (value[name] === undefined ? name === key : !isValid(value[name])) {
      throw invalidMetadata(`${what} needs its ${name} to be ${expected}.`);
    }
  }
}

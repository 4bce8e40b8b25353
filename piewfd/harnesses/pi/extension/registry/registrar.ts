/**
 * Takes `registerWorkflowExtension` calls to the registry that is being filled.
 *
 * Factories run again in every agent's session. No registry is being filled then, so they register nothing.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { dirname } from "node:path";
import { REGISTRAR, WorkflowError, type WorkflowExtension } from "pi-extensible-workflows";
import { REGISTRY, type WorkflowRegistryApi } from "pi-extensible-workflows/registry";
import { framesOf, isBeside } from "../frames.ts";
import type { Registry } from "./registry.ts";

const filling = new AsyncLocalStorage<{ registry: Registry; extensions: string[] }>();

const api: WorkflowRegistryApi = {
  get frozen() {
    return filling.getStore()?.registry.frozen ?? true;
  },
  register,
  agentPreparationHooks: () => filling.getStore()?.registry.all("agentPreparationHooks") ?? [],
};

export function registeringIn<T>(registry: Registry, extensions: string[], work: () => T): T {
  Reflect.set(globalThis, REGISTRAR, register);
  // The real package replaces a registry that no host is using.
  Reflect.set(globalThis, REGISTRY, { api, activeHosts: 1 });
  return filling.run({ registry, extensions }, work);
}

function register(extension: WorkflowExtension): void {
  const now = filling.getStore();
  try {
    now?.registry.add(extension, callerAmong(now.extensions));
  } catch (error) {
    // Pi keeps only the message of what a factory throws.
    throw error instanceof WorkflowError ? new WorkflowError(error.code, `${error.code}: ${error.message}`) : error;
  }
}

function callerAmong(extensions: string[]): string {
  const callers = framesOf(new Error()).map(({ file }) => file);
  const files = extensions.filter((path) => !path.startsWith("builtin:"));
  const deepestFirst = files.toSorted((a, b) => dirname(b).length - dirname(a).length);
  const named = files.find((path) => callers.includes(path));
  return named ?? deepestFirst.find((path) => callers.some((file) => isBeside(file, path))) ?? "an extension";
}

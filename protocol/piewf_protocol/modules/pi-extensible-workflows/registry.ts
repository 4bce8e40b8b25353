/** `"pi-extensible-workflows/registry"`, for extensions that register only if there is a registry to fill. */

import type { WorkflowExtension } from "./registration.ts";

export { registerWorkflowExtension } from "./index.ts";

/** Where the real package looks for the registry too, so that an extension with a copy of that finds a host's. */
export const REGISTRY = Symbol.for("pi-extensible-workflows.workflow-registry");

export interface WorkflowRegistryApi {
  readonly frozen: boolean;
  register(extension: WorkflowExtension): void;
  agentPreparationHooks(): readonly { name: string }[];
}

const NONE: WorkflowRegistryApi = { frozen: true, register() {}, agentPreparationHooks: () => [] };

export function loadingRegistry(): WorkflowRegistryApi {
  return Reflect.get(globalThis, REGISTRY)?.api ?? NONE;
}

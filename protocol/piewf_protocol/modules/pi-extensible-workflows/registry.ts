/** `"pi-extensible-workflows/registry"`, for extensions that register only if there is a registry to fill. */

import type { WorkflowExtension } from "./registration.ts";

export { registerWorkflowExtension } from "./index.ts";

/** The global key of the registry. The original package uses it too, so a copy of that finds the host's registry. */
export const REGISTRY = Symbol.for("pi-extensible-workflows.workflow-registry");

export interface WorkflowRegistryApi {
  readonly frozen: boolean;
  register(extension: WorkflowExtension): void;
  agentPreparationHooks(): readonly { name: string }[];
}

const NONE: WorkflowRegistryApi = { frozen: true, register() {}, agentPreparationHooks: () => [] };

/** Return the registry that extensions are being loaded into, or a frozen, empty one outside a host. */
export function loadingRegistry(): WorkflowRegistryApi {
  return Reflect.get(globalThis, REGISTRY)?.api ?? NONE;
}

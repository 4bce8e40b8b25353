/** What a bundled extension gets in the place of the workflow API. Its role folders are now the bundle's one. */

import { registerWorkflowExtension as register, type WorkflowExtension } from "pi-extensible-workflows";

export * from "pi-extensible-workflows";
export { loadingRegistry } from "pi-extensible-workflows/registry";

export function registerWorkflowExtension(extension: WorkflowExtension): void {
  register(extension.roleDirectories ? { ...extension, roleDirectories: ["roles"] } : extension);
}

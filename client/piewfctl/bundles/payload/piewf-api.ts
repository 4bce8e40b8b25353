/** The workflow API as a bundled extension sees it. Role folders are redirected to the bundle's `roles` folder. */

import { registerWorkflowExtension as register, type WorkflowExtension } from "pi-extensible-workflows";

export * from "pi-extensible-workflows";
export { loadingRegistry } from "pi-extensible-workflows/registry";

export function registerWorkflowExtension(extension: WorkflowExtension): void {
  register(extension.roleDirectories ? { ...extension, roleDirectories: ["roles"] } : extension);
}

/** Plays a copy of the real package, which shares one registry with all other copies through this symbol. */

const SHARED = Symbol.for("pi-extensible-workflows.workflow-registry");

/** @param {unknown} extension */
export function registerWorkflowExtension(extension) {
  Reflect.get(globalThis, SHARED)?.api.register(extension);
}

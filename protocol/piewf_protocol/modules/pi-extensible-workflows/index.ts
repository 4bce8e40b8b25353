/**
 * The API that an extension imports from "pi-extensible-workflows".
 *
 * Each importer may get its own copy of this module, so it holds no state. The registry belongs to an agent host, and
 * in any other Pi, registering does nothing.
 */

import type { AgentTransport } from "./agents.ts";
import type { WorkflowExtension, WorkflowFunction } from "./registration.ts";

export type * from "./agents.ts";
export * from "./events.ts";
export type * from "./functions.ts";
export type * from "./registration.ts";

export const REGISTRAR = Symbol.for("piewf.registrar");
/** Marks a WorkflowError. The original package uses the same symbol, so its errors also keep their codes. */
const BRAND = Symbol.for("pi-extensible-workflows.workflow-error");

export function registerWorkflowExtension(extension: WorkflowExtension): void {
  Reflect.get(globalThis, REGISTRAR)?.(extension);
}

export function defineWorkflowFunction<Definition extends WorkflowFunction>(definition: Definition): Definition {
  return definition;
}

/** The key under which a transport's context holds the local transport of its attempt. */
export const LOCAL_TRANSPORT = Symbol.for("piewf.localTransport");

/** The default transport, which runs a Pi session in the agent host. */
export const localAgentTransport: AgentTransport = Object.freeze<AgentTransport>({
  id: "local",
  async createSession(prepared, context) {
    const local: AgentTransport | undefined = Reflect.get(Object(context), LOCAL_TRANSPORT);
    if (!local) throw new Error("localAgentTransport needs the context that your own createSession was given.");
    return local.createSession(prepared, context);
  },
});

/** An error with a code, which is kept when a function or a hook throws it. */
export class WorkflowError extends Error {
  override readonly name = "WorkflowError";
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
    Object.defineProperty(this, BRAND, { value: true });
  }
}

/** Make `instanceof` work between copies of this module. A subclass keeps the ordinary test. */
Object.defineProperty(WorkflowError, Symbol.hasInstance, {
  value(this: object, value: unknown): boolean {
    if (this !== WorkflowError) return Function.prototype[Symbol.hasInstance].call(this, value);
    return value instanceof Error && BRAND in value;
  },
});

/** What an extension can register. Names are shared by all extensions. */

import type { AgentAttemptAction, AgentSetupHook } from "./agents.ts";
import type { JsonSchema, JsonValue, WorkflowFunctionContext } from "./functions.ts";

export interface WorkflowFunction {
  description: string;
  input: JsonSchema;
  output: JsonSchema;
  run(input: Readonly<Record<string, JsonValue>>, context: Readonly<WorkflowFunctionContext>): unknown;
}

export interface WorkflowModelAlias {
  resolve(context: never): string | Promise<string>;
}

export interface AgentPreparationHook {
  priority?: number;
  optionsSchema?: JsonSchema;
  prepare(configuration: never, context: never): void | Promise<void>;
}

export interface WorkflowExtension {
  version: string;
  headline: string;
  description?: string;
  /** `import.meta.url`. */
  source?: string;
  /** The packages that a bundle of it must hold. */
  dependencies?: readonly string[];
  functions?: Record<string, WorkflowFunction>;
  modelAliases?: Record<string, WorkflowModelAlias>;
  validateSettings?(settings: Readonly<Record<string, JsonValue>>, context: never): void;
  agentPreparationHooks?: Record<string, AgentPreparationHook>;
  agentSetupHooks?: Record<string, AgentSetupHook>;
  agentAttemptActions?: Record<string, AgentAttemptAction>;
  roleDirectories?: readonly (string | URL)[];
}

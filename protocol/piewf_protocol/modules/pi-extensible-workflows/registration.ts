/** The types for what an extension can register. All extensions share one set of names. */

import type { AgentAttemptAction, AgentSetupHook } from "./agents.ts";
import type { JsonSchema, JsonValue, WorkflowFunctionContext } from "./functions.ts";
import type {
  AgentPreparationHook,
  WorkflowExtensionSettings,
  WorkflowExtensionSettingsValidatorContext,
  WorkflowModelAlias,
} from "./preparation.ts";

export interface WorkflowFunction {
  description: string;
  input: JsonSchema;
  output: JsonSchema;
  run(input: Readonly<Record<string, JsonValue>>, context: Readonly<WorkflowFunctionContext>): unknown;
}

export interface WorkflowExtension {
  version: string;
  headline: string;
  description?: string;
  /** The extension's own `import.meta.url`. */
  source?: string;
  /** The packages that a bundle of the extension must include. */
  dependencies?: readonly string[];
  functions?: Record<string, WorkflowFunction>;
  modelAliases?: Record<string, WorkflowModelAlias>;
  /** Check the extension settings, and throw to refuse them. */
  validateSettings?(
    settings: WorkflowExtensionSettings,
    context: Readonly<WorkflowExtensionSettingsValidatorContext>,
  ): void;
  agentPreparationHooks?: Record<string, AgentPreparationHook>;
  agentSetupHooks?: Record<string, AgentSetupHook>;
  agentAttemptActions?: Record<string, AgentAttemptAction>;
  roleDirectories?: readonly (string | URL)[];
}

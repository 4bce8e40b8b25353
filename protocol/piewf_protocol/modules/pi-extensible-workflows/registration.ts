/** The types for what an extension can register. All extensions share one set of names. */

import type { AgentAttemptAction, AgentSetupHook, ContextFileScope, ModelSpec } from "./agents.ts";
import type { AgentOptions, JsonSchema, JsonValue, WorkflowFunctionContext } from "./functions.ts";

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

/** The `extensionSettings`, in which each extension uses a key of its own. */
export type WorkflowExtensionSettings = Readonly<Record<string, JsonValue>>;
export type AgentResourceSelectors = { [Kind in "tools" | "skills" | "extensions"]?: readonly string[] };

interface ProjectContext {
  cwd: string;
  projectTrusted: boolean;
  /** All models, as `provider/id`. Those with credentials are also in `availableModels`. */
  knownModels: ReadonlySet<string>;
  availableModels: ReadonlySet<string>;
  signal: AbortSignal;
}

export interface WorkflowModelAliasResolverContext extends ProjectContext {
  rootModel: ModelSpec;
}

export interface WorkflowModelAlias {
  resolve(context: Readonly<WorkflowModelAliasResolverContext>): string | Promise<string>;
}

export interface WorkflowExtensionSettingsValidatorContext {
  source: "global" | "project" | "role" | "effective";
  cwd: string;
  projectTrusted: boolean;
  settingsPath?: string;
  role?: string;
}

export interface AgentPreparation {
  label?: string;
  model?: string;
  /** These three are lists of selectors, with the settings' first and the call's after them. */
  tools: string[];
  skills: string[];
  extensions: string[];
  contextFiles?: ContextFileScope[];
  systemPrompt?: string;
  systemPromptAppend: string;
  settings: WorkflowExtensionSettings;
  /** The limit for a call that has no `maxTurns` of its own. */
  maxTurns?: number;
}

export interface AgentPreparationContext extends ProjectContext {
  options: Readonly<AgentOptions>;
  /** The launch folder. In a worktree, `cwd` is the matching folder there. */
  projectCwd: string;
  agentDir: string;
  defaults: Readonly<{
    model: ModelSpec;
    modelAliases: Readonly<Record<string, string>>;
    dynamicModelAliasNames: readonly string[];
    selectorSources: Readonly<Record<"global" | "project", AgentResourceSelectors>>;
    settings: WorkflowExtensionSettings;
  }>;
  capabilities: Readonly<Required<AgentResourceSelectors>>;
  mode: "execution" | "inspection";
}

export interface AgentPreparationHook {
  priority?: number;
  /** A schema that every call's options must match. Its `properties` declare the options that the hook owns. */
  optionsSchema?: JsonSchema;
  /** Whether the hook runs only for a call that has one of those options. */
  optIn?: boolean;
  prepare(configuration: AgentPreparation, context: Readonly<AgentPreparationContext>): void | Promise<void>;
}

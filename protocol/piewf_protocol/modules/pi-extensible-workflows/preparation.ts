/** What aliases, settings validators and preparation hooks are given to work with. */

import type { ContextFileScope, ModelSpec } from "./agents.ts";
import type { AgentOptions, JsonSchema, JsonValue } from "./functions.ts";

/** Each extension keeps to a key of its own. */
export type WorkflowExtensionSettings = Readonly<Record<string, JsonValue>>;
export type AgentResourceSelectors = { [Kind in "tools" | "skills" | "extensions"]?: readonly string[] };

interface Surroundings {
  cwd: string;
  projectTrusted: boolean;
  /** As `provider/id`. Those with credentials are also available. */
  knownModels: ReadonlySet<string>;
  availableModels: ReadonlySet<string>;
  signal: AbortSignal;
}

export interface WorkflowModelAliasResolverContext extends Surroundings {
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
  /** These three are selectors: at first the settings', and then the call's. */
  tools: string[];
  skills: string[];
  extensions: string[];
  contextFiles?: ContextFileScope[];
  systemPrompt?: string;
  systemPromptAppend: string;
  settings: WorkflowExtensionSettings;
}

export interface AgentPreparationContext extends Surroundings {
  options: Readonly<AgentOptions>;
  /** The launch folder. In a worktree, `cwd` is its counterpart. */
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
  /** Checks every call's options. Its `properties` declare those that the hook owns. */
  optionsSchema?: JsonSchema;
  /** Run only for a call that gives one of those. */
  optIn?: boolean;
  prepare(configuration: AgentPreparation, context: Readonly<AgentPreparationContext>): void | Promise<void>;
}

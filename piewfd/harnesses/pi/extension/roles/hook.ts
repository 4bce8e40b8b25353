/** The preparation hook `roles`. A role is a named set of defaults, which override the settings but not the call. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_DIR_NAME } from "@earendil-works/pi-coding-agent";
import {
  type AgentPreparation,
  type AgentPreparationContext as Context,
  WorkflowError,
  type WorkflowExtension,
} from "pi-extensible-workflows";
import { invalidMetadata, splitThinkingLevel } from "../util.ts";
import { findAgentType, toPiTools, unknownAgentTypeError } from "./claude-agents.ts";
import { type Role, type RoleLibrary, roleFolders } from "./library.ts";

const OPTIONS = {
  type: "object",
  properties: {
    role: { type: "string", minLength: 1 },
    agentType: { type: ["string", "null"] },
    disallowedTools: { type: "array", items: { type: "string" } },
    systemPrompt: { type: "string" },
    systemPromptAppend: { type: "string" },
    extensionSettings: { type: "object" },
  },
};

/** Return the extension that applies a library's roles and shared settings to agents. */
export function rolesExtension(library: RoleLibrary): WorkflowExtension {
  return {
    version: "1.0.0",
    headline: "Roles",
    agentPreparationHooks: {
      roles: {
        optionsSchema: OPTIONS,
        // Shared settings apply to agents without a role too.
        optIn: library.shared.length === 0 && !library.sharedError,
        prepare: (configuration, context) => prepare(configuration, context, library),
      },
    },
  };
}

async function prepare(configuration: AgentPreparation, context: Context, library: RoleLibrary) {
  if (library.sharedError) throw library.sharedError;
  const { options, defaults } = context;
  const { shared } = library;
  const role = await resolveRole(library, context);

  for (const kind of ["tools", "skills", "extensions"] as const) {
    const { global, project } = defaults.selectorSources;
    const ofSettings = [...(global[kind] ?? []), ...(project[kind] ?? [])];
    const rest = [...configuration[kind]];
    // The role's selectors go after the settings', unless an earlier hook has replaced those.
    const before = ofSettings.every((selector, at) => rest[at] === selector) ? rest.splice(0, ofSettings.length) : [];
    configuration[kind] = [...shared.flatMap((each) => each[kind] ?? []), ...before, ...(role?.[kind] ?? []), ...rest];
  }
  configuration.tools.push(...toPiTools(options.disallowedTools).map((tool) => `!${tool}`));
  configuration.settings = {
    ...shared.findLast((each) => each.extensionSettings)?.extensionSettings,
    ...configuration.settings,
    ...role?.extensionSettings,
    ...options.extensionSettings,
  };
  const model = options.model ? configuration.model : (role?.model ?? configuration.model);
  configuration.model = model && resolveSharedAliases(model, library, defaults);
  configuration.contextFiles ??= role?.contextFiles;
  configuration.maxTurns ??= role?.maxTurns;
  configuration.label ??= role?.name;
  applySystemPrompt(configuration, options, role);
}

/** Return the call's role. An `agentType` means a user's role, else a Claude Code agent, else a bundled role. */
async function resolveRole(library: RoleLibrary, context: Context): Promise<Role | undefined> {
  const { role, agentType: type } = context.options;
  if (role !== undefined) return requireRole(role, library, context);
  if (!type) return undefined;
  if (library.rolesError) throw library.rolesError;
  const sameName = library.roles.get(type);
  if (sameName && !sameName.bundled) return sameName;
  const found = (await findAgentType(type, context)) ?? sameName;
  if (!found) throw await unknownAgentTypeError(type, [...library.roles.keys()], context);
  return found;
}

function requireRole(name: string, { roles, rolesError }: RoleLibrary, context: Context): Role {
  if (rolesError) throw rolesError;
  const role = roles.get(name);
  if (role) return role;
  const known = [...roles.keys()].sort().join(", ");
  const folders = context.projectTrusted ? [] : roleFolders(join(context.projectCwd ?? context.cwd, CONFIG_DIR_NAME));
  const advice = folders.some((folder) => existsSync(join(folder, `${name}.md`)))
    ? "The project has it, but is not trusted. `--approve` trusts it."
    : `The roles are ${known}.`;
  throw invalidMetadata(`Unknown agent role: ${name}. ${advice}`);
}

function applySystemPrompt(configuration: AgentPreparation, options: Context["options"], role?: Role): void {
  const overrides = role?.overrideSystemPrompt;
  if (overrides && options.systemPrompt !== undefined) {
    throw invalidMetadata(`${role.file} replaces the system prompt, so a call cannot. Use \`systemPromptAppend\`.`);
  }
  configuration.systemPrompt = overrides ? role.body : (options.systemPrompt ?? configuration.systemPrompt);
  const parts = [!overrides && role?.body, configuration.systemPromptAppend, options.systemPromptAppend];
  configuration.systemPromptAppend = parts.filter(Boolean).join("\n\n");
}

/** Follow the shared settings' aliases, which override extensions' but not the settings'. The daemon does the rest. */
function resolveSharedAliases(reference: string, { shared }: RoleLibrary, defaults: Context["defaults"]) {
  const aliases = new Map(Object.entries(shared.findLast((each) => each.modelAliases)?.modelAliases ?? {}));
  for (const name of Object.keys(defaults.modelAliases)) {
    if (!defaults.dynamicModelAliasNames.includes(name)) aliases.delete(name);
  }
  let [name, level] = ["", ""];
  const seen = new Set<string>();
  for (let next: string | undefined = reference; next !== undefined; next = aliases.get(name)) {
    name = splitThinkingLevel(next)[0];
    level ||= next.slice(name.length);
    if (seen.has(name)) {
      throw new WorkflowError("CONFIG_ERROR", `In pi-ext-roles/settings.json, the alias ${name} leads back to itself.`);
    }
    seen.add(name);
  }
  return name + level;
}

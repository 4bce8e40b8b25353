/**
 * Loading extensions, skills and context for one session, and letting go of them.
 *
 * A loader is never shared: disposing of a session makes its loader's extensions stale for every user.
 */

import { dirname, resolve } from "node:path";
import {
  type AgentSession,
  createCodemodeExtension,
  createMcpExtension,
  createToolSearchExtension,
  DefaultResourceLoader,
  type Extension,
  getAgentDir,
  type InlineExtension,
  type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { GRACE_MS } from "../exchange.ts";
import { type Modules, withFiles } from "../modules/modules.ts";
import type { ContextScope, Converse } from "../wire.ts";
import { contextAsInCheckout } from "./worktree.ts";

type LoaderOptions = ConstructorParameters<typeof DefaultResourceLoader>[0];

/** The SDK has Pi's built-in extensions only if it is given them. */
export const BUILTINS = {
  codemode: createCodemodeExtension,
  "tool-search": createToolSearchExtension,
  mcp: createMcpExtension,
};

/** Options under which exactly these extensions run. Filtering a loader's findings would come after they had. */
export function only(extensions: string[], modules: Modules, ...inline: InlineExtension[]): Partial<LoaderOptions> {
  const builtins = Object.entries(BUILTINS).map(([name, create]) => ({
    name,
    factory: create(),
    builtin: true as const,
    replaceable: true,
  }));
  const isBuiltin = (path: string) => path.startsWith("builtin:");
  const files = extensions.filter((path) => !isBuiltin(path)).map((file) => modules.inline(file));
  const place = ({ path }: Extension) => [...extensions, withFiles(path)].indexOf(withFiles(path));
  return {
    noExtensions: true,
    additionalExtensionPaths: extensions.filter(isBuiltin),
    extensionFactories: [...builtins, ...files, ...inline],
    // Pi puts every factory after its built-ins.
    extensionsOverride: (loaded) => ({
      ...loaded,
      extensions: loaded.extensions.toSorted((a, b) => place(a) - place(b)),
    }),
    noPromptTemplates: true,
    noThemes: true,
  };
}

export async function loadForAgent(
  order: Converse,
  modules: Modules,
  settingsManager: SettingsManager,
  ...inline: InlineExtension[]
): Promise<DefaultResourceLoader> {
  const skillPaths = order.skills.map(({ path }) => path);
  const loader = new DefaultResourceLoader({
    ...only(order.extensions, modules, ...inline),
    cwd: order.cwd,
    agentDir: getAgentDir(),
    settingsManager,
    // The options that take text would read it as a path, if a file had that name.
    systemPromptOverride: (base) => order.systemPrompt ?? order.basePrompt ?? base,
    appendSystemPromptOverride: (base) => (order.systemPromptAppend ? [...base, order.systemPromptAppend] : base),
    noThemes: !order.display,
    noSkills: true,
    additionalSkillPaths: skillPaths,
    // Extensions can add skills of their own later.
    skillsOverride: (found) => ({
      ...found,
      skills: found.skills.filter((skill) => skillPaths.includes(skill.filePath)),
    }),
    agentsFilesOverride: ({ agentsFiles }) => ({
      agentsFiles: contextAsInCheckout(order, agentsFiles).filter(({ path }) =>
        order.contextFiles.includes(scopeOf(path, order.cwd)),
      ),
    }),
  });
  await loader.reload();
  // An extension may ask which file a tool or a command is from.
  for (const { path, sourceInfo } of loader.getExtensions().extensions) sourceInfo.path = withFiles(path);
  return loader;
}

function scopeOf(contextFile: string, cwd: string): ContextScope {
  const folder = dirname(contextFile);
  return folder === resolve(getAgentDir()) ? "global" : folder === resolve(cwd) ? "cwd" : "project";
}

/** Afterwards the session neither writes nor spends, even if an extension never finished shutting down. */
export async function close(session: AgentSession): Promise<void> {
  const overdue = Promise.withResolvers<void>();
  const timer = setTimeout(overdue.resolve, GRACE_MS);
  try {
    await Promise.race([session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }), overdue.promise]);
  } finally {
    clearTimeout(timer);
    session.dispose();
  }
}

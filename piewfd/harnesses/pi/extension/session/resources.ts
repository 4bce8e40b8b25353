/**
 * Loads the extensions, skills and context files of one session, and shuts its extensions down.
 *
 * A loader is never shared, because disposing of a session makes its loader's extensions stale for all who use them.
 */

import { existsSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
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
import { type ExtensionModules, inlineExtension, restoreFilePaths } from "../modules/modules.ts";
import type { ContextScope, RunAgent } from "../wire.ts";
import { checkoutContextFiles } from "./worktree.ts";

type LoaderOptions = ConstructorParameters<typeof DefaultResourceLoader>[0];

/** Pi's built-in extensions, which its SDK loads only if it is given them. */
export const BUILTINS = {
  codemode: createCodemodeExtension,
  "tool-search": createToolSearchExtension,
  mcp: createMcpExtension,
};

/** Return loader options that run exactly these extensions. Filtering afterwards would be too late: they have run. */
export function loaderOptionsFor(
  extensions: string[],
  modules: ExtensionModules,
  ...inline: InlineExtension[]
): Partial<LoaderOptions> {
  const builtins = Object.entries(BUILTINS).map(([name, create]) => ({
    name,
    factory: create(),
    builtin: true as const,
    replaceable: true,
  }));
  const isBuiltin = (path: string) => path.startsWith("builtin:");
  const files = extensions.filter((path) => !isBuiltin(path)).map((file) => inlineExtension(file, modules));
  const place = ({ path }: Extension) => [...extensions, restoreFilePaths(path)].indexOf(restoreFilePaths(path));
  return {
    noExtensions: true,
    additionalExtensionPaths: extensions.filter(isBuiltin),
    extensionFactories: [...builtins, ...files, ...inline],
    // Restore the requested order, since Pi puts every factory after its built-ins.
    extensionsOverride: (loaded) => ({
      ...loaded,
      extensions: loaded.extensions.toSorted((a, b) => place(a) - place(b)),
    }),
    noPromptTemplates: true,
    noThemes: true,
  };
}

/** Load exactly the extensions, skills, system prompt and context files that a request names. */
export async function loadForAgent(
  request: RunAgent,
  modules: ExtensionModules,
  settingsManager: SettingsManager,
  ...inline: InlineExtension[]
): Promise<DefaultResourceLoader> {
  const skillPaths = request.skills.map(({ path }) => path);
  const loader = new DefaultResourceLoader({
    ...loaderOptionsFor(request.extensions, modules, ...inline),
    cwd: request.cwd,
    agentDir: getAgentDir(),
    settingsManager,
    // The options that take text would read it as a path, if a file had that name.
    systemPromptOverride: (base) => request.systemPrompt ?? request.basePrompt ?? base,
    appendSystemPromptOverride: (base) => (request.systemPromptAppend ? [...base, request.systemPromptAppend] : base),
    noThemes: !request.display,
    noSkills: true,
    additionalSkillPaths: skillPaths,
    // Extensions can add skills of their own later.
    skillsOverride: (found) => ({
      ...found,
      skills: found.skills.filter((skill) => skillPaths.includes(skill.filePath)),
    }),
    agentsFilesOverride: ({ agentsFiles }) => ({
      agentsFiles: checkoutContextFiles(request, agentsFiles)
        .filter(({ path }) => request.contextFiles.includes(scopeOf(path, request.cwd)))
        .map((file) => ({ ...file, path: pathInAnyCheckout(file.path, request.cwd) })),
    }),
  });
  await loader.reload();
  // An extension may ask which file a tool or a command is from.
  for (const { path, sourceInfo } of loader.getExtensions().extensions) sourceInfo.path = restoreFilePaths(path);
  return loader;
}

function scopeOf(contextFile: string, cwd: string): ContextScope {
  const folder = dirname(contextFile);
  return folder === resolve(getAgentDir()) ? "global" : folder === resolve(cwd) ? "cwd" : "project";
}

/** Name a repository's context file relative to `cwd`, so that the system prompt is the same in all its worktrees. */
function pathInAnyCheckout(contextFile: string, cwd: string): string {
  for (let folder = resolve(cwd); folder !== dirname(contextFile); folder = dirname(folder)) {
    if (folder === dirname(folder) || existsSync(join(folder, ".git"))) return contextFile;
  }
  return relative(cwd, contextFile);
}

/** Shut a session down. Afterwards it neither writes nor spends, even if an extension never finished shutting down. */
export async function closeSession(session: AgentSession): Promise<void> {
  const overdue = Promise.withResolvers<void>();
  const timer = setTimeout(overdue.resolve, GRACE_MS);
  try {
    await Promise.race([session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }), overdue.promise]);
  } finally {
    clearTimeout(timer); // A pending timer would keep the session in memory.
    session.dispose();
  }
}

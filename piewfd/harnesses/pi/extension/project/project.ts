/** Loads what the agents of a project share: settings, models, and all that its extensions register. */

import { homedir } from "node:os";
import { join } from "node:path";
import {
  CONFIG_DIR_NAME,
  createAgentSessionFromServices,
  createAgentSessionServices,
  getAgentDir,
  ModelRuntime,
  SessionManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import { messageOf } from "../exchange.ts";
import { runInErrorScope } from "../extension-errors.ts";
import { type ExtensionModules, restoreFilePaths } from "../modules/modules.ts";
import { untestedVersionWarning, waitForMcpServers } from "../pi-internals.ts";
import { defaultModel, Models, nameOf } from "../session/models.ts";
import { closeSession, loaderOptionsFor } from "../session/resources.ts";
import { listTools } from "../session/tools.ts";
import { isMissingFile, isText, readUtf8 } from "../util.ts";
import type { Problem, Project, RegistrySnapshot } from "../wire.ts";
import { describeRoles, ROLES, registerBundled } from "./bundled.ts";
import { isInWorkflowPackage } from "./discover.ts";
import { Registry, withRegistry } from "./registry.ts";
import { SettingsSnapshot } from "./settings.ts";

export type LoadedProject = {
  settings: SettingsSnapshot;
  models: Models;
  modules: ExtensionModules;
  registry: Registry;
  snapshot: RegistrySnapshot;
  dispose(): Promise<void>;
};

/** Load a project's extensions, and take a snapshot of what they provide. Their errors become its problems. */
export function loadProject(project: Project, modules: ExtensionModules): Promise<LoadedProject> {
  const registry = new Registry();
  const errors: Problem[] = [];
  const work = () => withRegistry(registry, project.extensions, () => readProject(project, modules, registry, errors));
  return runInErrorScope(project.extensions, (error) => errors.push(otherProblem(error)), work);
}

/** Do the loading in a throwaway session, because extensions may register things as late as a session's start. */
async function readProject(
  project: Project,
  modules: ExtensionModules,
  registry: Registry,
  errors: Problem[],
): Promise<LoadedProject> {
  const { cwd, extensions } = project;
  const settings = new SettingsSnapshot(project);
  const models = new Models(await ModelRuntime.create({ refreshOnCreate: false }));
  const services = await createAgentSessionServices({
    cwd,
    settingsManager: settings.copy(),
    modelRuntime: models.runtime,
    resourceLoaderOptions: { ...loaderOptionsFor(extensions, modules), noContextFiles: true },
  });
  const { session, extensionsResult } = await createAgentSessionFromServices({
    services,
    sessionManager: SessionManager.inMemory(cwd),
  });
  try {
    // Pi also reports an error if two extensions that did load have a tool of the same name.
    const hasLoaded = (name: string) => extensionsResult.extensions.some(({ path }) => path === name);
    registry.drop(extensionsResult.errors.flatMap(({ path }) => (hasLoaded(path) ? [] : [restoreFilePaths(path)])));
    const library = await registerBundled(registry, project);
    registry.frozen = true;
    await session.bindExtensions({
      mode: "print",
      onError: ({ extensionPath, error }) => errors.push(extensionProblem(extensionPath, error)),
    });
    const unconnected = await waitForMcpServers(session, extensionsResult);
    const available = await models.runtime.getAvailable();
    const { choice, problem } = await defaultModel(session, available);
    const basePrompt = await readBasePrompt(project);
    const problems: Problem[] = [
      ...settings.problems,
      ...extensionsResult.errors.map(({ path, error }) =>
        extensionProblem(path, hasLoaded(path) ? error : `Failed to load: ${error}`),
      ),
      ...services.diagnostics.map(({ message }) => otherProblem(message)),
      ...[library?.rolesError, library?.sharedError]
        .filter((error) => error !== undefined)
        .map(({ message }): Problem => ({ kind: "roles", source: ROLES, message })),
      ...errors,
      ...[...unconnected, untestedVersionWarning()].filter(isText).map(otherProblem),
      ...(problem ? [{ kind: "model", message: problem } as const] : []),
      ...(basePrompt.problem ? [basePrompt.problem] : []),
    ];
    const registered = registry.describe();
    const snapshot: RegistrySnapshot = {
      type: "registrySnapshot",
      piVersion: VERSION,
      models: available.map(nameOf),
      prices: Object.fromEntries(available.map((model) => [nameOf(model), Math.max(model.cost?.output || 0, 0)])),
      defaultModel: choice ?? null,
      ...listTools(session),
      skills: services.resourceLoader
        .getSkills()
        .skills.filter(({ filePath }) => !isInWorkflowPackage(filePath))
        .map(({ name, filePath }) => ({ name, path: filePath })),
      problems: problems.map(normalizeProblem),
      basePrompt: basePrompt.text,
      registered: {
        ...registered,
        ...describeRoles(registry, library),
        custom: registered.custom || library?.custom === true,
      },
    };
    // Registered code may use the `pi` that its factory was given, which works only while the session is open.
    const staysOpen = registered.custom;
    if (!staysOpen) await closeSession(session);
    const dispose = async () => (staysOpen ? closeSession(session) : undefined);
    return { settings, models, modules, registry, snapshot, dispose };
  } catch (error) {
    await closeSession(session);
    throw error;
  }
}

/** Describe an extension's error. A built-in's is of the kind "other", because the user cannot fix it. */
function extensionProblem(source: string, message: string): Problem {
  return { kind: source.startsWith("builtin:") ? "other" : "extension", source, message };
}

function otherProblem(message: string): Problem {
  return { kind: "other", message };
}

function normalizeProblem({ kind, source, message }: Problem): Problem {
  return {
    kind,
    source: source && restoreFilePaths(source),
    message: restoreFilePaths(message).replace(/\s+/g, " ").trim(),
  };
}

/** Read the nearest `SYSTEM.md`, which replaces Pi's system prompt for agents. An unreadable one is a problem. */
async function readBasePrompt({ cwd, trusted }: Project): Promise<{ text?: string; problem?: Problem }> {
  const homes = [...(trusted ? [join(cwd, CONFIG_DIR_NAME)] : []), join(homedir(), CONFIG_DIR_NAME), getAgentDir()];
  for (const file of homes.map((home) => join(home, "pi-extensible-workflows", "SYSTEM.md"))) {
    try {
      return { text: await readUtf8(file) };
    } catch (error) {
      if (isMissingFile(error)) continue;
      return { problem: { kind: "prompt", message: `The system prompt ${file} cannot be used: ${messageOf(error)}.` } };
    }
  }
  return {};
}

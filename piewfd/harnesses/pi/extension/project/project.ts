/** Loads what the agents of a project share: settings, models, and all that its extensions register. */

import {
  createAgentSessionFromServices,
  createAgentSessionServices,
  ModelRuntime,
  SessionManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import { describeRoles, ROLES, registerBundled } from "../bundled/index.ts";
import { answeringFor } from "../faults.ts";
import { type Modules, withFiles } from "../modules/modules.ts";
import { registeringIn } from "../registry/registrar.ts";
import { Registry } from "../registry/registry.ts";
import { connectServers } from "../session/mcp.ts";
import { Models, nameOf, startingModel } from "../session/models.ts";
import { close, only } from "../session/resources.ts";
import { toolsOnOffer } from "../session/tools.ts";
import type { Problem, Project, Surveyed } from "../wire.ts";
import { readBasePrompt } from "./base-prompt.ts";
import { belongsToAnEngine } from "./engines.ts";
import { SavedSettings } from "./settings.ts";

export type LoadedProject = {
  settings: SavedSettings;
  models: Models;
  modules: Modules;
  registry: Registry;
  surveyed: Surveyed;
  dispose(): Promise<void>;
};

export function load(project: Project, modules: Modules): Promise<LoadedProject> {
  const registry = new Registry();
  const faults: Problem[] = [];
  const work = () => registeringIn(registry, project.extensions, () => read(project, modules, registry, faults));
  return answeringFor(project.extensions, (fault) => faults.push(other(fault)), work);
}

/** Extensions may register tools, skills and providers as late as a session's start, so this starts one. */
async function read(project: Project, modules: Modules, registry: Registry, faults: Problem[]): Promise<LoadedProject> {
  const { cwd, extensions } = project;
  const settings = new SavedSettings(project);
  const models = new Models(await ModelRuntime.create({ refreshOnCreate: false }));
  const services = await createAgentSessionServices({
    cwd,
    settingsManager: settings.copy(),
    modelRuntime: models.runtime,
    resourceLoaderOptions: { ...only(extensions, modules), noContextFiles: true },
  });
  const { session, extensionsResult } = await createAgentSessionFromServices({
    services,
    sessionManager: SessionManager.inMemory(cwd),
  });
  try {
    // Pi also counts it an error if two extensions that did load have a tool of the same name.
    const hasLoaded = (name: string) => extensionsResult.extensions.some(({ path }) => path === name);
    registry.drop(extensionsResult.errors.flatMap(({ path }) => (hasLoaded(path) ? [] : [withFiles(path)])));
    const library = await registerBundled(registry, project);
    registry.frozen = true;
    await session.bindExtensions({
      mode: "print",
      onError: ({ extensionPath, error }) => faults.push(ofExtension(extensionPath, error)),
    });
    const unconnected = await connectServers(session, extensionsResult);
    const available = await models.runtime.getAvailable();
    const { choice, problem } = await startingModel(session, available);
    const basePrompt = await readBasePrompt(project);
    const problems: Problem[] = [
      ...settings.problems,
      ...extensionsResult.errors.map(({ path, error }) =>
        ofExtension(path, hasLoaded(path) ? error : `Failed to load: ${error}`),
      ),
      ...services.diagnostics.map(({ message }) => other(message)),
      ...[library?.rolesFault, library?.sharedFault]
        .filter((fault) => fault !== undefined)
        .map(({ message }): Problem => ({ kind: "roles", source: ROLES, message })),
      ...faults,
      ...unconnected.map(other),
      ...(problem ? [{ kind: "model", message: problem } as const] : []),
      ...(basePrompt.problem ? [basePrompt.problem] : []),
    ];
    const registered = registry.describe();
    const surveyed: Surveyed = {
      type: "surveyed",
      piVersion: VERSION,
      models: available.map(nameOf),
      prices: Object.fromEntries(available.map((model) => [nameOf(model), Math.max(model.cost?.output || 0, 0)])),
      defaultModel: choice ?? null,
      ...toolsOnOffer(session),
      skills: services.resourceLoader
        .getSkills()
        .skills.filter(({ filePath }) => !belongsToAnEngine(filePath))
        .map(({ name, filePath }) => ({ name, path: filePath })),
      problems: problems.map(tidied),
      basePrompt: basePrompt.text,
      registered: {
        ...registered,
        ...describeRoles(registry, library),
        custom: registered.custom || library?.custom === true,
      },
    };
    // Registered code may use the `pi` that its factory was given, which works only while the session is open.
    const staysOpen = registered.custom;
    if (!staysOpen) await close(session);
    const dispose = async () => (staysOpen ? close(session) : undefined);
    return { settings, models, modules, registry, surveyed, dispose };
  } catch (error) {
    await close(session);
    throw error;
  }
}

/** The user cannot mend one of Pi's own. */
function ofExtension(source: string, message: string): Problem {
  return { kind: source.startsWith("builtin:") ? "other" : "extension", source, message };
}

function other(message: string): Problem {
  return { kind: "other", message };
}

function tidied({ kind, source, message }: Problem): Problem {
  return { kind, source: source && withFiles(source), message: withFiles(message).replace(/\s+/g, " ").trim() };
}

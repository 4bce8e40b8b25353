/** Loads what the agents of a project share: settings, models, and all that its extensions register. */

import {
  createAgentSessionFromServices,
  createAgentSessionServices,
  ModelRuntime,
  SessionManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import { ROLES, registerBundled } from "./bundled/index.ts";
import { belongsToAnEngine } from "./engines.ts";
import { answeringFor } from "./faults.ts";
import { connectServers } from "./mcp.ts";
import { Models, nameOf, startingModel } from "./models.ts";
import { type Modules, withFiles } from "./modules/modules.ts";
import { registeringIn } from "./registry/registrar.ts";
import { Registry } from "./registry/registry.ts";
import { close, only } from "./resources.ts";
import { SavedSettings } from "./settings.ts";
import { toolsOnOffer } from "./tools.ts";
import type { Project, Surveyed } from "./wire.ts";

export type LoadedProject = {
  settings: SavedSettings;
  models: Models;
  modules: Modules;
  registry: Registry;
  surveyed: Surveyed;
  dispose(): Promise<void>;
};

export function load(project: Project, modules: Modules): Promise<LoadedProject> {
  const [registry, faults] = [new Registry(), new Set<string>()];
  const work = () => registeringIn(registry, project.extensions, () => read(project, modules, registry, faults));
  return answeringFor(project.extensions, (fault) => faults.add(fault), work);
}

/** Extensions may register tools, skills and providers as late as a session's start, so this starts one. */
async function read(
  project: Project,
  modules: Modules,
  registry: Registry,
  faults: Set<string>,
): Promise<LoadedProject> {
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
      onError: ({ extensionPath, error }) => faults.add(`${extensionPath}: ${error}`),
    });
    const unconnected = await connectServers(session, extensionsResult);
    const available = await models.runtime.getAvailable();
    const { choice, problem } = await startingModel(session, available);
    const problems = [
      ...settings.problems,
      ...extensionsResult.errors.map(
        ({ path, error }) => `${path}: ${hasLoaded(path) ? "" : "Failed to load: "}${error}`,
      ),
      ...services.diagnostics.map(({ message }) => message),
      ...[library?.rolesFault, library?.sharedFault].flatMap((fault) => (fault ? `${ROLES}: ${fault.message}` : [])),
      ...faults,
      ...unconnected,
      ...(problem ? [problem] : []),
    ];
    const registered = registry.describe();
    const roles = [...(library?.roles.values() ?? [])]
      .map(({ name, file, description, extension }) => ({ name, file, description, extension }))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
    const surveyed: Surveyed = {
      type: "surveyed",
      piVersion: VERSION,
      models: available.map(nameOf),
      defaultModel: choice ?? null,
      ...toolsOnOffer(session),
      skills: services.resourceLoader
        .getSkills()
        .skills.filter(({ filePath }) => !belongsToAnEngine(filePath))
        .map(({ name, filePath }) => ({ name, path: filePath })),
      problems: problems.map((text) => withFiles(text).replace(/\s+/g, " ").trim()),
      registered: { ...registered, roles, custom: registered.custom || library?.custom === true },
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

/** What the agents of a project share. A survey reads it afresh; agents that are at work keep what they began with. */

import {
  createAgentSessionFromServices,
  createAgentSessionServices,
  ModelRuntime,
  SessionManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import { belongsToAnEngine } from "./engines.ts";
import { answeringFor } from "./faults.ts";
import { connectServers } from "./mcp.ts";
import { Models, nameOf, startingModel } from "./models.ts";
import { forgetModules } from "./modules.ts";
import { close, only } from "./resources.ts";
import { SavedSettings } from "./settings.ts";
import { toolsOnOffer } from "./tools.ts";
import type { Project, Surveyed } from "./wire.ts";

export type LoadedProject = { settings: SavedSettings; models: Models; surveyed: Surveyed };

const projects = new Map<string, Promise<LoadedProject>>();

export async function survey(project: Project): Promise<Surveyed> {
  projects.delete(JSON.stringify(project));
  return (await loaded(project)).surveyed;
}

export function loaded(project: Project): Promise<LoadedProject> {
  const key = JSON.stringify(project);
  let loading = projects.get(key);
  if (!loading) {
    const faults = new Set<string>();
    loading = answeringFor(
      project.extensions,
      (fault) => faults.add(fault),
      () => load(project, faults),
    );
    loading.catch(() => projects.delete(key));
    projects.set(key, loading);
  }
  return loading;
}

/** Extensions may register tools, skills and providers as late as a session's start, so this starts one. */
async function load({ cwd, trusted, extensions }: Project, faults: Set<string>): Promise<LoadedProject> {
  await forgetModules(extensions, cwd);
  const settings = new SavedSettings(cwd, trusted);
  const models = new Models(await ModelRuntime.create({ refreshOnCreate: false }));
  const services = await createAgentSessionServices({
    cwd,
    settingsManager: settings.copy(),
    modelRuntime: models.runtime,
    resourceLoaderOptions: { ...only(extensions), noContextFiles: true },
  });
  const { session, extensionsResult } = await createAgentSessionFromServices({
    services,
    sessionManager: SessionManager.inMemory(cwd),
  });
  try {
    await session.bindExtensions({
      mode: "print",
      onError: ({ extensionPath, error }) => faults.add(`${extensionPath}: ${error}`),
    });
    const unconnected = await connectServers(session, extensionsResult);
    const available = await models.runtime.getAvailable();
    const { choice, problem } = await startingModel(session, available);
    const problems = [
      ...settings.problems,
      ...extensionsResult.errors.map(({ path, error }) => `${path}: ${error}`),
      ...services.diagnostics.map(({ message }) => message),
      ...faults,
      ...unconnected,
      ...(problem ? [problem] : []),
    ];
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
      problems: problems.map((text) => text.replace(/\s+/g, " ").trim()),
    };
    return { settings, models, surveyed };
  } finally {
    await close(session);
  }
}

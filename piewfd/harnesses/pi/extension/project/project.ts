/**
 * Loads and caches what the agents of a project share: settings, models, and all that its extensions register.
 *
 * `loadRegistry` loads a project again, while a run that has pinned it keeps the copy that it began with. A copy is
 * disposed of when it is neither the latest nor pinned.
 */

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
import type { WorkflowRunContext } from "pi-extensible-workflows";
import { type Exchange, messageOf } from "../exchange.ts";
import { runInErrorScope } from "../extension-errors.ts";
import { type ExtensionModules, restoreFilePaths } from "../modules/modules.ts";
import { untestedVersionWarning, waitForMcpServers } from "../pi-internals.ts";
import { runLoading } from "../running-code.ts";
import { defaultModel, nameOf, sessionRuntimes } from "../session/models.ts";
import { closeSession, loaderOptionsFor } from "../session/resources.ts";
import { listTools } from "../session/tools.ts";
import { isMissingFile, isText, readUtf8 } from "../util.ts";
import type { Done, Pin, Problem, Project, RegistrySnapshot, RunInfo } from "../wire.ts";
import { describeRoles, ROLES, registerBundled } from "./bundled.ts";
import { markCredentialsStale } from "./credentials.ts";
import { isInWorkflowPackage, SettingsSnapshot } from "./discover.ts";
import { Registry, withRegistry } from "./registry.ts";

type CacheEntry = { loading: Promise<LoadedProject>; references: number };

const cache = new Map<string, CacheEntry>();
/** Each run that has a pin, and the copy that it pinned, by `Project.pinId`. */
const pins = new Map<string | undefined, { run: RunInfo; entry: CacheEntry }>();

/** Return what a project's agents can use. The project is loaded again unless the run has pinned it. */
export async function loadRegistry(project: Project): Promise<RegistrySnapshot> {
  const pin = pins.get(project.pinId);
  if (pin && !cache.has(keyOf(project, project.pinId))) {
    // One agent selects only some of the extensions. Load those, with the code that its run has pinned.
    const { snapshot, dispose } = await loadProject(project, (await pin.entry.loading).modules);
    await dispose();
    return snapshot;
  }
  if (!project.pinId) release(keyOf(project, undefined));
  return (await cachedProject(project)).snapshot;
}

/** Return the run's pinned copy of a project, or else the latest copy, which is loaded if there is none. */
export function cachedProject(project: Project): Promise<LoadedProject> {
  return (cache.get(keyOf(project, project.pinId)) ?? latest(project)).loading;
}

function latest(project: Project): CacheEntry {
  const key = keyOf(project, undefined);
  return cache.get(key) ?? retain(key, { loading: loadProject(project, new Map()), references: 0 });
}

function retain(key: string, entry: CacheEntry): CacheEntry {
  entry.references++;
  cache.set(key, entry);
  entry.loading.catch(() => cache.get(key) === entry && cache.delete(key));
  return entry;
}

function release(key: string): void {
  const entry = cache.get(key);
  cache.delete(key);
  if (entry && --entry.references === 0) entry.loading.then(({ dispose }) => dispose()).catch(() => {});
}

function keyOf({ cwd, trusted, trustedByDefault, extensions }: Project, pinId: Project["pinId"]): string {
  return JSON.stringify([cwd, trusted, trustedByDefault, extensions, pinId]);
}

/** Pin a project for a run, and remember the run's details, until the daemon aborts the exchange. */
export async function pinProject({ project, run }: Pin, exchange: Exchange): Promise<Done> {
  const key = keyOf(project, project.pinId);
  pins.set(project.pinId, { entry: retain(key, latest(project)), run });
  await exchange.halted;
  pins.delete(project.pinId);
  release(key);
  return { type: "done", value: null };
}

/** Build the `run` that extensions are given. Its signal is the exchange's, which is aborted if the run ends. */
export function runContext(project: Project, exchange: Exchange, given?: RunInfo): WorkflowRunContext {
  const run = given ?? pins.get(project.pinId)?.run;
  if (!run) throw new Error("The daemon has not sent the run's details to this host.");
  const { runId, sessionId, name, description, args } = run;
  const workflow = Object.freeze({ name, ...(description && { description }) });
  return Object.freeze({ cwd: project.cwd, sessionId, runId, workflow, args, signal: exchange.signal });
}

export type LoadedProject = {
  settings: SettingsSnapshot;
  runtime: ModelRuntime;
  runtimeForSession(): Promise<ModelRuntime>;
  modules: ExtensionModules;
  registry: Registry;
  snapshot: RegistrySnapshot;
  dispose(): Promise<void>;
};

/** Load a project's extensions, and take a snapshot of what they provide. Their errors become its problems. */
function loadProject(project: Project, modules: ExtensionModules): Promise<LoadedProject> {
  const registry = new Registry();
  const errors: Problem[] = [];
  const work = () => withRegistry(registry, project.extensions, () => readProject(project, modules, registry, errors));
  return runLoading(() => runInErrorScope(project.extensions, (error) => errors.push(otherProblem(error)), work));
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
  const runtime = await ModelRuntime.create({ refreshOnCreate: false });
  await markCredentialsStale(runtime);
  const runtimeForSession = sessionRuntimes(runtime);
  const services = await createAgentSessionServices({
    cwd,
    settingsManager: settings.copy(),
    modelRuntime: runtime,
    resourceLoaderOptions: { ...loaderOptionsFor(extensions, modules), noContextFiles: true },
  });
  const sessionManager = SessionManager.inMemory(cwd);
  const { session, extensionsResult } = await createAgentSessionFromServices({ services, sessionManager });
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
    const available = await runtime.getAvailable();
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
    return { settings, runtime, runtimeForSession, modules, registry, snapshot, dispose };
  } catch (error) {
    await closeSession(session);
    throw error;
  }
}

/** Describe an extension's error. A built-in's is of the kind "other", because the user cannot fix it. */
function extensionProblem(source: string, message: string): Problem {
  return { kind: source.startsWith("builtin:") ? "other" : "extension", source, message };
}

const otherProblem = (message: string): Problem => ({ kind: "other", message });

function normalizeProblem({ kind, source, message }: Problem): Problem {
  const oneLine = restoreFilePaths(message).replace(/\s+/g, " ").trim();
  return { kind, source: source && restoreFilePaths(source), message: oneLine };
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

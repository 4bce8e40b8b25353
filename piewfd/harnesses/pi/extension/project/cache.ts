/**
 * Caches loaded projects. `loadRegistry` loads a project again, while a run that has pinned it keeps the copy that it began
 * with. A copy is disposed of when it is neither the latest nor pinned.
 */

import type { WorkflowRunContext } from "pi-extensible-workflows";
import type { Exchange } from "../exchange.ts";
import { ExtensionModules } from "../modules/modules.ts";
import type { Done, Pin, Project, RegistrySnapshot, RunInfo } from "../wire.ts";
import { type LoadedProject, loadProject } from "./project.ts";

type CacheEntry = { loading: Promise<LoadedProject>; references: number };

const cache = new Map<string, CacheEntry>();
/** The copy that each run has pinned, by the pin's ID, which is `Project.pinId`. */
const pinned = new Map<string | undefined, CacheEntry>();

/** Return what a project's agents can use. The project is loaded again unless the run has pinned it. */
export async function loadRegistry(project: Project): Promise<RegistrySnapshot> {
  const own = pinned.get(project.pinId);
  if (own && !cache.has(keyOf(project, project.pinId))) return snapshotOfSubset(project, await own.loading);
  if (!project.pinId) release(keyOf(project, undefined));
  return (await cachedProject(project)).snapshot;
}

/** Take a snapshot of the extensions that one agent selects, with the code that its run has pinned. */
async function snapshotOfSubset(project: Project, { modules }: LoadedProject): Promise<RegistrySnapshot> {
  const { snapshot, dispose } = await loadProject(project, modules);
  await dispose();
  return snapshot;
}

/** Return the run's pinned copy of a project, or else the latest copy, which is loaded if there is none. */
export function cachedProject(project: Project): Promise<LoadedProject> {
  return (cache.get(keyOf(project, project.pinId)) ?? latest(project)).loading;
}

/** Pin the latest copy of a project. Return a function that unpins it. */
function pinLatest(project: Project): () => void {
  const key = keyOf(project, project.pinId);
  pinned.set(project.pinId, retain(key, latest(project)));
  return () => {
    pinned.delete(project.pinId);
    release(key);
  };
}

function latest(project: Project): CacheEntry {
  const key = keyOf(project, undefined);
  return cache.get(key) ?? retain(key, { loading: loadProject(project, new ExtensionModules()), references: 0 });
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

const runs = new Map<string | undefined, RunInfo>();

/** Pin a project for a run, and remember the run's details, until the daemon aborts the exchange. */
export async function pinProject({ project, run }: Pin, exchange: Exchange): Promise<Done> {
  const unpin = pinLatest(project);
  runs.set(project.pinId, run);
  await exchange.halted;
  runs.delete(project.pinId);
  unpin();
  return { type: "done", value: null };
}

/** Build the `run` that extensions are given. Its signal is the exchange's, which is aborted if the run ends. */
export function runContext(project: Project, exchange: Exchange, run = runs.get(project.pinId)): WorkflowRunContext {
  if (!run) throw new Error("The daemon has not told this host of the run.");
  const { runId, sessionId, name, description, args } = run;
  const workflow = Object.freeze({ name, ...(description && { description }) });
  return Object.freeze({ cwd: project.cwd, sessionId, runId, workflow, args, signal: exchange.signal });
}

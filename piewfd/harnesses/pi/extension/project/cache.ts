/**
 * Caches loaded projects. A survey loads a project again, while a run that has pinned it keeps the copy that it began
 * with. A copy is disposed of when it is neither the latest nor pinned.
 */

import type { WorkflowRunContext } from "pi-extensible-workflows";
import type { Exchange } from "../exchange.ts";
import { ExtensionModules } from "../modules/modules.ts";
import type { Done, Keep, Project, RunFacts, Surveyed } from "../wire.ts";
import { type LoadedProject, loadProject } from "./project.ts";

type CacheEntry = { loading: Promise<LoadedProject>; references: number };

const cache = new Map<string, CacheEntry>();
/** The copy that each run has pinned, by the pin's ID, which is `Project.keeper`. */
const pinned = new Map<string | undefined, CacheEntry>();

/** Return what a project's agents can use. The project is loaded again unless the run has pinned it. */
export async function survey(project: Project): Promise<Surveyed> {
  const own = pinned.get(project.keeper);
  if (own && !cache.has(keyOf(project, project.keeper))) return surveySubset(project, await own.loading);
  if (!project.keeper) release(keyOf(project, undefined));
  return (await cachedProject(project)).surveyed;
}

/** Survey the extensions that one agent selects, with the code that its run has pinned. */
async function surveySubset(project: Project, { modules }: LoadedProject): Promise<Surveyed> {
  const { surveyed, dispose } = await loadProject(project, modules);
  await dispose();
  return surveyed;
}

/** Return the run's pinned copy of a project, or else the latest copy, which is loaded if there is none. */
export function cachedProject(project: Project): Promise<LoadedProject> {
  return (cache.get(keyOf(project, project.keeper)) ?? latest(project)).loading;
}

/** Pin the latest copy of a project. Return a function that unpins it. */
function pinLatest(project: Project): () => void {
  const key = keyOf(project, project.keeper);
  pinned.set(project.keeper, retain(key, latest(project)));
  return () => {
    pinned.delete(project.keeper);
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

function keyOf({ cwd, trusted, unasked, extensions }: Project, keeper: Project["keeper"]): string {
  return JSON.stringify([cwd, trusted, unasked, extensions, keeper]);
}

const runs = new Map<string | undefined, RunFacts>();

/** Pin a project for a run, and remember the run's details, until the daemon aborts the exchange. */
export async function pinProject({ project, run }: Keep, exchange: Exchange): Promise<Done> {
  const unpin = pinLatest(project);
  runs.set(project.keeper, run);
  await exchange.halted;
  runs.delete(project.keeper);
  unpin();
  return { type: "done", value: null };
}

/** Build the `run` that extensions are given. Its signal is the exchange's, which is aborted if the run ends. */
export function runContext(project: Project, exchange: Exchange, run = runs.get(project.keeper)): WorkflowRunContext {
  if (!run) throw new Error("The daemon has not told this host of the run.");
  const { runId, sessionId, name, description, args } = run;
  const workflow = Object.freeze({ name, ...(description && { description }) });
  return Object.freeze({ cwd: project.cwd, sessionId, runId, workflow, args, signal: exchange.signal });
}

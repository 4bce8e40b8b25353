/**
 * Which reading of a project serves an order. A survey reads it afresh, and a run that is kept stays with the
 * edition that it began with. An edition is closed once it is neither the latest nor kept.
 */

import { Modules } from "../modules/modules.ts";
import type { Project, Surveyed } from "../wire.ts";
import { type LoadedProject, load } from "./project.ts";

type Edition = { loading: Promise<LoadedProject>; holders: number };

const editions = new Map<string, Edition>();
/** By keeper. */
const kept = new Map<string | undefined, Edition>();

export async function survey(project: Project): Promise<Surveyed> {
  const own = kept.get(project.keeper);
  if (own && !editions.has(keyOf(project, project.keeper))) return surveyPart(project, await own.loading);
  if (!project.keeper) release(keyOf(project, undefined));
  return (await loaded(project)).surveyed;
}

/** Other extensions than the run's, as one of its agents selects them. */
async function surveyPart(project: Project, { modules }: LoadedProject): Promise<Surveyed> {
  const { surveyed, dispose } = await load(project, modules);
  await dispose();
  return surveyed;
}

export function loaded(project: Project): Promise<LoadedProject> {
  return (editions.get(keyOf(project, project.keeper)) ?? latest(project)).loading;
}

/** Gives the function that lets go of it. */
export function keepLoaded(project: Project): () => void {
  const key = keyOf(project, project.keeper);
  kept.set(project.keeper, hold(key, latest(project)));
  return () => {
    kept.delete(project.keeper);
    release(key);
  };
}

function latest(project: Project): Edition {
  const key = keyOf(project, undefined);
  return editions.get(key) ?? hold(key, { loading: load(project, new Modules()), holders: 0 });
}

function hold(key: string, edition: Edition): Edition {
  edition.holders++;
  editions.set(key, edition);
  edition.loading.catch(() => editions.get(key) === edition && editions.delete(key));
  return edition;
}

function release(key: string): void {
  const edition = editions.get(key);
  editions.delete(key);
  if (edition && --edition.holders === 0) edition.loading.then(({ dispose }) => dispose()).catch(() => {});
}

function keyOf({ cwd, trusted, unasked, extensions }: Project, keeper: Project["keeper"]): string {
  return JSON.stringify([cwd, trusted, unasked, extensions, keeper]);
}

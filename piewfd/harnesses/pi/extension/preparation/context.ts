/** What resolvers, validators and preparation hooks have in common: their view of a project, and their faults. */

import type { ModelSpec } from "pi-extensible-workflows";
import { type Exchange, type Failure, messageOf } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { whereIn } from "../frames.ts";
import type { LoadedProject } from "../project/project.ts";
import { nameOf } from "../session/models.ts";
import type { Project } from "../wire.ts";

export function surroundings(project: Project, { models, surveyed }: LoadedProject, exchange: Exchange) {
  return {
    cwd: project.cwd,
    projectTrusted: project.trusted,
    knownModels: new Set(models.runtime.getModels().map(nameOf)),
    availableModels: new Set(surveyed.models),
    signal: exchange.signal,
  };
}

export function modelSpec(reference: string | null): ModelSpec {
  const [, provider = "", model = "", thinking] = /^([^/]*)\/(.*):(\w+)$/.exec(reference ?? "") ?? [];
  return Object.freeze({ provider, model, thinking } as ModelSpec);
}

export function frozen<T>(value: T): T {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

/** Runs an extension's code. What it throws, at once or from a callback, becomes the failure that `blame` makes. */
export async function calling<T>(
  file: string,
  exchange: Exchange,
  work: () => T | Promise<T>,
  blame: (message: string, error?: unknown) => Failure,
): Promise<T> {
  const escaped = Promise.withResolvers<never>();
  try {
    const working = answeringFor([file], escaped.reject, async () => work());
    return await exchange.patiently(Promise.race([working, escaped.promise]));
  } catch (error) {
    throw exchange.failure ?? blame(messageOf(error) + whereIn(file, error), error);
  }
}

/** The runs whose registered code this host keeps as it was when they began. */

import type { WorkflowRunContext } from "pi-extensible-workflows";
import type { Exchange } from "../exchange.ts";
import type { Done, Keep, Project, RunFacts } from "../wire.ts";
import { keepLoaded } from "./editions.ts";

const runs = new Map<string | undefined, RunFacts>();

/** Lasts until the daemon aborts it. */
export async function keep({ project, run }: Keep, exchange: Exchange): Promise<Done> {
  const release = keepLoaded(project);
  runs.set(project.keeper, run);
  await exchange.halted;
  runs.delete(project.keeper);
  release();
  return { type: "done", value: null };
}

/** Its signal is that of the work in hand, which ends if the run does. */
export function runContext(project: Project, exchange: Exchange, run = runs.get(project.keeper)): WorkflowRunContext {
  if (!run) throw new Error("The daemon has not told this host of the run.");
  const { runId, sessionId, name, description, args } = run;
  const workflow = Object.freeze({ name, ...(description && { description }) });
  return Object.freeze({ cwd: project.cwd, sessionId, runId, workflow, args, signal: exchange.signal });
}

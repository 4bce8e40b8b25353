/** Staying with a run that a tool call has set going, if it is in the foreground. */

import { WorkflowError } from "../daemon/errors.ts";
import type { Ending } from "../delivery/foreground.ts";
import { warned } from "../delivery/wording.ts";
import { joined } from "../draw/text.ts";
import type { Summary } from "../protocol.ts";
import { ofLeaving, ofRaise } from "./gists.ts";
import type { Details, Invocation } from "./invocation.ts";

/** How many operations the tree in a tool's result may hold, since it is saved in the session. */
const TREE_LIMIT = 40;
const MOST_WARNINGS = 10;

export interface Followed {
  ending: Ending | { kind: "background" };
  details: Details & { run: Summary };
  /** Such as of a mistyped option. Left out of the answer if there are none. */
  warnings: string[] | undefined;
}

export function follow(runId: string, invocation: Invocation): Promise<Followed> {
  invocation.session.scriptTools.lend(invocation.ctx, runId);
  return stayWith(runId, invocation).catch((error) => {
    if (!(error instanceof WorkflowError && error.code === "DAEMON_UNAVAILABLE")) throw error;
    const comfort = `Do not start it again: the run ${runId} goes on with the daemon, and a message will report it.`;
    throw new WorkflowError({ ...error.failure, message: `${error.failure.message}\n${comfort}` });
  });
}

async function stayWith(runId: string, invocation: Invocation): Promise<Followed> {
  const { session, signal, onTree, foreground, isRaised } = invocation;
  const look = () => session.call("tree", { runId, limit: TREE_LIMIT });
  let tree = await look();
  let ending: Followed["ending"] = { kind: "background" };
  if (foreground ?? tree.foreground) {
    onTree(tree);
    ending = await session.foreground.wait(tree.run, signal, (latest) => {
      tree = latest;
      onTree(latest);
    });
    if (ending.kind !== "aborted") tree = await look();
  }
  const seq = ending.kind === "rested" ? ending.result.seq : ending.kind === "asked" && ending.news.seq;
  // An aborted call may have answered already, and then its news is left to a message.
  const news = seq && !signal.aborted ? session.inbox.carry(runId, seq) : undefined;
  const isRested = ending.kind === "rested";
  const warnings = tree.warnings?.slice(0, MOST_WARNINGS);
  const gist = joined([isRaised && ofRaise(tree), !isRested && ofLeaving(tree.run, ending), ...warned(warnings)], "\n");
  return { ending, warnings, details: { runId, run: tree.run, tree: isRested ? tree : undefined, news, gist } };
}

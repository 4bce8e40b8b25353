/** Staying with a run that a tool call has set going, if it is in the foreground. */

import type { Ending } from "../delivery/foreground.ts";
import type { Tree } from "../protocol.ts";
import type { Details, Invocation } from "./define.ts";

/** How many operations the tree in a tool's result may hold, since it is saved in the session. */
const TREE_LIMIT = 40;

export const ABORTED =
  "The call was aborted, which stops the run. If Pi was closing instead, the run goes on and a message will report it.";

export type Followed = { ending: Ending | { kind: "background" }; tree: Tree; details: Details };

export async function follow(runId: string, { session, ctx, signal, onTree }: Invocation): Promise<Followed> {
  const look = () => session.call("tree", { runId, limit: TREE_LIMIT });
  session.scriptTools.lend(ctx, runId);
  let tree = await look();
  if (!tree.foreground) return { ending: { kind: "background" }, tree, details: { runId, run: tree.run, tree } };

  onTree(tree);
  const ending = await session.foreground.wait(runId, signal, (latest) => {
    tree = latest;
    onTree(latest);
  });
  if (ending.kind !== "aborted") tree = await look();
  const seq = ending.kind === "rested" ? ending.result.seq : ending.kind === "asked" ? ending.news.seq : undefined;
  return {
    ending,
    tree,
    details: { runId, run: tree.run, tree, news: seq ? session.inbox.carry(runId, seq) : undefined },
  };
}

/** Opens an agent's session in a new pane. Where there can be none, the daemon's refusal has the command to type. */

import { hasEnded } from "../states.ts";
import type { Action, Operation } from "./actions.ts";

export function attach({ session, tree, node }: Operation): Action | false {
  const isGoing = !hasEnded(node.state) && node.state !== "paused" && tree.run.state !== "interrupted";
  const run = async () => {
    await session.call("attach.pane", { runId: tree.run.runId, agent: node.id, context: session.context() });
    return isGoing ? "It moves to the new pane when its turn is over." : "A copy is open in the new pane.";
  };
  const isOffered = node.kind === "agent" && !node.attached && (isGoing || node.artifacts?.includes("transcript"));
  return Boolean(isOffered) && { label: isGoing ? "Take over in Pi" : "Open a copy in Pi", run };
}

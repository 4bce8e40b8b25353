/** Runs the tools that read, land and drop a run's worktrees. Where there is a UI, the user must agree to a change. */

import { WorkflowError } from "../daemon/errors.ts";
import { formatCall } from "../delivery/model-messages.ts";
import { changeSummary, diffText } from "../draw/diff.ts";
import { hasWork } from "../draw/worktrees.ts";
import type { Tree, WorktreeSummary } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { abridgedResult, type Handlers, type Invocation, jsonResult, workflowResult } from "./invocation.ts";

export type WorktreeTool = `workflow_${"diff" | "land" | "drop"}`;

const PAGE_CHARS = 24_000;

export const WORKTREE_TOOLS: Handlers<WorktreeTool> = {
  async workflow_diff({ runId, worktree, offset = 0 }, { session, signal }) {
    const node = worktree && `@${bare(worktree)}`;
    const diff = await session.call("diff", { runId, node, context: session.context() }, signal);
    const worktrees = diff.worktrees.map(({ name, files, patchBase64 = "" }) => {
      return { name, files, patch: Buffer.from(patchBase64, "base64").toString() };
    });
    const gist = worktrees.map(({ name, files }) => `@${name}: ${changeSummary(files)}`).join("\n");
    const text = page(diffText(diff), offset, (next) => formatCall("workflow_diff", { runId, worktree, offset: next }));
    return { ...jsonResult({ worktrees, notes: diff.notes }, { gist }), content: [{ type: "text", text }] };
  },

  async workflow_land({ runId: id, worktrees: given, ...options }, invocation) {
    const { session } = invocation;
    const [tree, names] = [await sourceOf(id, invocation), given?.map(bare)];
    const { runId } = tree.run;
    const chosen = names?.length ? named(tree, names) : (tree.worktrees ?? []).filter(({ landable }) => landable);
    if (needsConsent(tree, chosen, invocation)) {
      const { configuredCheck, describeLanding } = await import("../navigator/landing.ts");
      options.check ??= await configuredCheck(session, tree.run); // What the user agrees to is what runs.
      const question = await describeLanding(session, tree, chosen, { ...options, worktrees: names });
      await requireConsent(question, options.pr ? "Push, and open it" : "Land", invocation);
    }
    const request = { runId, worktrees: names, ...options, foreground: true, wait: false, context: session.context() };
    const result = await workflowResult((await session.call("land", request)).runId, invocation, {});
    return { ...result, details: { ...result.details, value: null } }; // The card says the same as the value.
  },

  async workflow_drop({ runId: id, worktrees: given }, invocation) {
    const { session } = invocation;
    const [tree, names] = [await sourceOf(id, invocation), given?.map(bare)];
    const { runId } = tree.run;
    const chosen = (names?.length ? named(tree, names) : (tree.worktrees ?? [])).filter(hasWork);
    if (needsConsent(tree, chosen, invocation)) {
      const { describeDrop } = await import("../navigator/landing.ts");
      await requireConsent(await describeDrop(session, tree, chosen), "Drop", invocation);
    }
    const outcomes = await session.call("drop", { runId, worktrees: names, context: session.context() });
    const worktrees = outcomes.map(({ name, dropped, reason, losses = [] }) => {
      const forUser = `${losses.join("; ")}. Only the user may drop it anyway, in /workflow.`; // The daemon advises force.
      return { name, dropped, reason: losses.length > 0 ? forUser : reason };
    });
    const lines = worktrees.map(
      ({ name, dropped, reason }) => `@${name} ${dropped ? "is dropped." : `is kept because ${reason}`}`,
    );
    return abridgedResult({ worktrees }, { gist: lines.join("\n") || "There was nothing to drop." });
  },
};

/** Returns the part of a text that starts at `offset`, in whole lines if it can, and says how to get the next. */
export function page(text: string, offset: number, callFor: (offset: number) => string): string {
  if (offset >= text.length) return `The diff has only ${text.length} characters.`;
  const rest = text.slice(offset, offset + PAGE_CHARS);
  if (offset + rest.length === text.length) return rest;
  const shown = rest.slice(0, rest.lastIndexOf("\n") + 1) || rest.replace(/[\ud800-\udbff]$/, "");
  const next = offset + shown.length;
  return `${shown}\n[${text.length - next} more characters: ${callFor(next)}]`;
}

/** Fetches a run or, for a landing, the run that it lands. */
async function sourceOf(runId: string, { session, signal }: Invocation): Promise<Tree> {
  const tree = await session.call("tree", { runId, limit: 0 }, signal);
  return tree.lands ? session.call("tree", { runId: tree.lands, limit: 0 }, signal) : tree;
}

function bare(name: string): string {
  return name.replace(/^@/, "");
}

/** Finds worktrees by name. An unknown name is refused here, or the daemon could take one that the user was not shown. */
function named({ worktrees = [] }: Tree, names: string[]): WorktreeSummary[] {
  return names.map((name) => {
    const found = worktrees.find((each) => each.name === name);
    if (found) return found;
    const known = worktrees.map((each) => each.name).join(", ") || "none";
    const message = `The run has no worktree ${JSON.stringify(name)}. It has: ${known}.`;
    throw new WorkflowError({ code: "INVALID_METADATA", message });
  });
}

/** Whether to ask the user. They are not troubled with another session's run, which the daemon refuses. */
function needsConsent({ run }: Tree, chosen: WorktreeSummary[], { session }: Invocation): boolean {
  if (run.sessionId !== session.id) return false;
  if (!hasEnded(run.state)) {
    const message = `The run is ${run.state}. Its worktrees can be landed or dropped once it has ended.`;
    throw new WorkflowError({ code: "INVALID_STATE", message });
  }
  return session.ctx.hasUI && chosen.length > 0;
}

async function requireConsent(question: { title: string; text: string }, verb: string, invocation: Invocation) {
  const { session, signal } = invocation;
  const { askPermission } = await import("../navigator/dialogs.ts");
  if (await session.whileBlocked(question.title, () => askPermission(session, question, verb, signal))) return;
  const message = "The user did not agree, so nothing was done. Do not do it in another way; ask what they want.";
  throw new WorkflowError({ code: "CANCELLED", message });
}

/** What a person can do to a run or to one of its operations. To add an action, add an offer to one of the lists. */

import { randomUUID } from "node:crypto";
import { copyToClipboard, type ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TUI } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { isOpenQuestion } from "../draw/rows.ts";
import type { GetArtifact, Node, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded, isAnswerable } from "../states.ts";
import { openInEditor, readInPlace } from "./artifacts.ts";
import { attach } from "./attach.ts";
import { editBudget } from "./budget.ts";
import { putToPerson } from "./dialogs.ts";
import { confirm, required, write } from "./prompts.ts";
import type { Outcome } from "./screen.ts";

export interface Subject {
  pi: ExtensionAPI;
  session: Session;
  tui: TUI;
  tree: Tree;
  /** Turns the dashboard to another run, or closes it. */
  goTo(runId: string | undefined): void;
}

export interface Action {
  /** Need not be safe. */
  label: string;
  /** Tells it from another of the same label. */
  key?: string;
  run(): Promise<Outcome>;
}

/** Gives the actions that apply now, if any. */
type Offer<S> = (subject: S) => Action | Action[] | false | undefined;
export type Operation = Subject & { node: Node };

/** The actions of the run, or of one of its nodes. A subagent is its one agent, so it has both kinds. */
export function actionsFor(subject: Subject, node: Node | undefined): Action[] {
  const offered = [
    ...(node ? OPERATION.map((offer) => offer({ ...subject, node })) : []),
    ...(!node || subject.tree.run.subagent ? RUN.map((offer) => offer(subject)) : []),
  ];
  return offered.flatMap((actions) => actions || []);
}

const RUN: Offer<Subject>[] = [
  answers,
  pause,
  resume,
  budget,
  background,
  retry,
  (subject) => subject.tree.run.state === "completed" && runText(subject, "result"),
  (subject) => runText(subject, "script"),
  ({ tree }) => copy("the run's ID", tree.run.runId),
  stop,
  remove,
];

const OPERATION: Offer<Operation>[] = [
  (subject) => isOpenQuestion(subject.node) && answers(subject),
  read,
  (subject) => (subject.node.artifacts ?? []).map((kind) => operationText(subject, kind)),
  steer,
  restart,
  attach,
  ({ node }) => copy("the agent's ID", node.agentId),
  copyCommand,
  ({ node, tree }) => copy("the branch", worktreeOf(node, tree)?.branch),
  ({ node, tree }) => copy("the worktree's path", worktreeOf(node, tree)?.path),
];

export function worktreeOf(node: Node, tree: Tree) {
  return tree.worktrees?.find((worktree) => worktree.name === node.worktree);
}

function target({ session, tree }: Subject) {
  return { runId: tree.run.runId, context: session.context() };
}

/** A run that is set going here has no tool call to return to, unless one already waits for it. */
function unattended(subject: Subject) {
  const { session, tree } = subject;
  return { ...target(subject), wait: false, foreground: session.isAwaited(tree.run.runId) ? undefined : false };
}

function answers({ session, tree }: Subject): Action[] {
  return (tree.waitingOn ?? []).filter(isAnswerable).map((obstacle) => ({
    label: obstacle.kind === "proposal" ? "Answer the budget proposal…" : `Answer ${obstacle.name}…`,
    run: async () => (await putToPerson(session, tree.run, obstacle)) && "Answered.",
  }));
}

function pause(subject: Subject): Action | false {
  const { state, subagent } = subject.tree.run;
  const run = async () => {
    await subject.session.call("pause", target(subject));
    return "What is in flight will finish, and nothing more will start.";
  };
  return !subagent && (state === "running" || state === "awaiting_input") && { label: "Pause", run };
}

function resume(subject: Subject): Action | false {
  const { state } = subject.tree.run;
  const run = async () => {
    await subject.session.call("resume", unattended(subject));
    return "The run goes on.";
  };
  if (state === "pausing") return { label: "Cancel the pause", run };
  return (state === "paused" || state === "interrupted") && { label: "Resume", run };
}

function budget(subject: Subject): Action | false {
  const { session, tree } = subject;
  const { state, subagent } = tree.run;
  const paused = state === "paused" || state === "pausing";
  const held = paused || state === "budget_exhausted" || state === "interrupted";
  const run = () =>
    editBudget(session, tree, async (budget) => {
      const { proposalId } = await session.call("resume", { ...unattended(subject), budget });
      if (proposalId) {
        // The one whose approval a raise needs has just asked for it.
        await session.call("respond", { ...target(subject), proposalId, approved: true });
        if (paused) await session.call("resume", unattended(subject));
      }
      return "The budget is changed.";
    });
  return !subagent && !hasEnded(state) && { label: held ? "Resume with another budget…" : "Change the budget…", run };
}

function background({ session, tree }: Subject): Action | false {
  const run = async () => {
    await session.moveToBackground(tree.run.runId);
    return "Its result will come as a follow-up.";
  };
  return session.isAwaited(tree.run.runId) && { label: "Move to the background", run };
}

function retry(subject: Subject): Action | false {
  const { state, subagent } = subject.tree.run;
  const run = async () => {
    const request = { ...unattended(subject), idempotencyKey: randomUUID() };
    const { session } = subject;
    const retried = subagent
      ? session.call("subagent.retry", request)
      : session.call("retry", { ...request, byPerson: true });
    subject.goTo((await retried).runId);
  };
  return (state === "failed" || state === "stopped") && { label: "Retry", run };
}

function stop(subject: Subject): Action | false {
  const { session, tree } = subject;
  const run = async () => {
    const text = tree.run.subagent
      ? "It ends at once. A retry would start afresh."
      : "Its agents and commands end at once. A retry would reuse what has completed.";
    if (!(await confirm(session, `Stop ${tree.run.workflowName}?`, text, "Stop"))) return;
    return (await session.call("stop", target(subject))).stopped ? "Stopped." : "It had ended already.";
  };
  return !hasEnded(tree.run.state) && { label: "Stop…", run };
}

function remove(subject: Subject): Action | false {
  const { session, tree } = subject;
  const run = async () => {
    const text = "Its results, transcripts, worktrees and branches go with it.";
    if (!(await confirm(session, `Delete ${tree.run.workflowName}?`, text, "Delete"))) return;
    await session.call("delete", target(subject));
    subject.goTo(undefined);
  };
  return hasEnded(tree.run.state) && { label: "Delete…", run };
}

function runText(subject: Subject, kind: "script" | "result"): Action | false {
  const { runId, subagent } = subject.tree.run;
  return !subagent && { label: `Open the ${kind} in the editor`, run: () => openInEditor(subject, { runId, kind }) };
}

function textName(node: Node, kind: GetArtifact["kind"]): string {
  return kind === "systemPrompt" ? "system prompt" : kind === "result" && node.kind === "shell" ? "output" : kind;
}

function operationText(subject: Operation, kind: GetArtifact["kind"]): Action {
  const { tree, node } = subject;
  const run = () => openInEditor(subject, { runId: tree.run.runId, kind, path: node.id });
  return { label: `Open the ${textName(node, kind)} in the editor`, run };
}

function read(subject: Operation): Action | undefined | false {
  const { tree, node } = subject;
  const kind = node.kind === "shell" ? "result" : "transcript";
  const name = textName(node, kind);
  const run = () => readInPlace(subject, { runId: tree.run.runId, kind, path: node.id }, `${node.title} › ${name}`);
  return node.artifacts?.includes(kind) && { label: `Read the ${name}`, run };
}

function steer(subject: Operation): Action | false {
  const { session, node } = subject;
  const run = () =>
    write(session, {
      title: `Steer ${node.title}`,
      text: "The agent reads this before its next turn.",
      async accept(text) {
        await session.call("steer", { ...target(subject), agent: node.id, text: required(text) });
        return "Sent.";
      },
    });
  return node.kind === "agent" && !hasEnded(node.state) && { label: "Steer…", run };
}

function restart(subject: Operation): Action | false {
  const { session, node } = subject;
  const run = async () => {
    const text = "What it is doing is cut off, and it goes on from its last finished turn.";
    if (!(await confirm(session, `Restart ${node.title}?`, text, "Restart"))) return;
    await session.call("restart", { ...target(subject), agent: node.id });
    return "Restarted.";
  };
  return node.kind === "agent" && node.state === "running" && { label: "Restart…", run };
}

/** A node has only the beginning of its command. */
function copyCommand({ session, tree, node }: Operation): Action | false {
  const whole = async () =>
    (await session.call("artifact", { runId: tree.run.runId, kind: "command", path: node.id })).text;
  return node.kind === "shell" && copy("the command", whole);
}

function copy(name: string, source: string | (() => Promise<string>) | undefined): Action | false {
  if (source === undefined) return false;
  const run = async () => {
    const text = typeof source === "string" ? source : await source();
    try {
      await copyToClipboard(text);
    } catch (error) {
      throw new Error(`${messageOf(error)}\n${text}`); // so that it can be selected instead
    }
    return `Copied ${text}`;
  };
  return { label: `Copy ${name}`, run };
}

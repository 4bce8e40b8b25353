/** The actions that the user can take on a run, an operation or a worktree. To add one, add a provider to a list. */

import { randomUUID } from "node:crypto";
import { copyToClipboard } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../daemon/errors.ts";
import { isOpenQuestion } from "../draw/rows.ts";
import { plain } from "../draw/text.ts";
import type { Dialog, GetArtifact, Node, OfferedAction, Summary, Tree, WorktreeSummary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded, isAnswerable } from "../states.ts";
import type { Action, ActionTarget } from "./action.ts";
import { openInEditor, openInPager } from "./artifacts.ts";
import { showQuestion } from "./dialogs.ts";
import { editBudget } from "./editors.ts";
import { diffAction, dropAction, landAction, landAllAction } from "./landing.ts";
import { choose, confirm, promptLine, promptText, requireText } from "./prompts.ts";
import type { Frame } from "./screen.ts";

/** Returns the actions that apply now, if any. */
type ActionProvider<S> = (target: S) => Action | Action[] | false | undefined;
type NodeActionTarget = ActionTarget & { node: Node };

/** Lists the actions for the run, or for one of its nodes. A subagent is a single agent, so it gets both kinds. */
export function actionsFor(target: ActionTarget, node: Node | undefined): Action[] {
  const offered = [
    ...(node ? NODE_ACTIONS.map((provide) => provide({ ...target, node })) : []),
    ...(!node || target.tree.run.subagent ? RUN_ACTIONS.map((provide) => provide(target)) : []),
  ];
  return offered.flatMap((actions) => actions || []);
}

export function worktreeActions(target: ActionTarget, worktree: WorktreeSummary): Action[] {
  const offered = [diffAction, landAction, dropAction].map((provide) => provide(target, worktree));
  return [...offered, ...copyWorktreeActions(worktree)].flatMap((action) => action || []);
}

function copyWorktreeActions(worktree: WorktreeSummary | undefined): Action[] {
  if (!worktree || worktree.dropped) return [];
  const offered = [copyAction("the branch", worktree.branch), copyAction("the worktree's path", worktree.path)];
  return offered.flatMap((action) => action || []);
}

const RUN_ACTIONS: ActionProvider<ActionTarget>[] = [
  answerActions,
  pauseAction,
  resumeAction,
  budgetAction,
  backgroundAction,
  retryAction,
  (target) => target.tree.run.state === "completed" && runArtifactAction(target, "result"),
  (target) => runArtifactAction(target, "script"),
  landAllAction,
  ({ tree }) => copyAction("the run's ID", tree.run.runId),
  stopAction,
  deleteAction,
];

const NODE_ACTIONS: ActionProvider<NodeActionTarget>[] = [
  (target) => isOpenQuestion(target.node) && answerActions(target),
  readAction,
  (target) => (target.node.artifacts ?? []).map((kind) => nodeArtifactAction(target, kind)),
  steerAction,
  restartAction,
  attachAction,
  ({ node }) => copyAction("the agent's ID", node.agentId),
  copyCommandAction,
  ({ node, tree }) => copyWorktreeActions(worktreeOf(node, tree)),
];

export function worktreeOf(node: Node, tree: Tree) {
  return tree.worktrees?.find((worktree) => worktree.name === node.worktree);
}

function requestParams({ session, tree }: ActionTarget) {
  return { runId: tree.run.runId, context: session.userContext(tree.run) };
}

/** Builds the parameters that continue a run in the background, unless a tool call may be waiting for it. */
function backgroundParams(target: ActionTarget) {
  const { session, tree } = target;
  const mayBeAwaited = tree.run.sessionId !== session.id || session.foreground.isAwaited(tree.run.runId);
  return { ...requestParams(target), wait: false, foreground: mayBeAwaited ? undefined : false };
}

function answerActions({ session, tree }: ActionTarget): Action[] {
  return (tree.waitingOn ?? []).filter(isAnswerable).map((blocker) => ({
    label: blocker.kind === "proposal" ? "Answer the budget proposal…" : `Answer ${blocker.name}…`,
    run: async () => (await showQuestion(session, tree.run, blocker)) && "Answered.",
  }));
}

function pauseAction(target: ActionTarget): Action | false {
  const { state, subagent } = target.tree.run;
  const run = async () => {
    await target.session.call("pause", requestParams(target));
    return "What is in flight will finish, and nothing more will start.";
  };
  return !subagent && (state === "running" || state === "awaiting_input") && { label: "Pause", run };
}

function resumeAction(target: ActionTarget): Action | false {
  const { state } = target.tree.run;
  const run = async () => {
    await target.session.call("resume", backgroundParams(target));
    return "The run goes on.";
  };
  if (state === "pausing") return { label: "Cancel the pause", run };
  return (state === "paused" || state === "interrupted") && { label: "Resume", run };
}

function budgetAction(target: ActionTarget): Action | false {
  const { session, tree } = target;
  const { state, subagent } = tree.run;
  const paused = state === "paused" || state === "pausing";
  const willResume = paused || state === "budget_exhausted" || state === "interrupted";
  const run = () =>
    editBudget(session, tree, async (budget) => {
      const { proposalId } = await session.call("resume", { ...backgroundParams(target), budget });
      if (proposalId) {
        // A raise needs the user's approval, and the user has just asked for it.
        await session.call("respond", { ...requestParams(target), proposalId, approved: true });
        if (paused) await session.call("resume", backgroundParams(target));
      }
      return "The budget is changed.";
    });
  const label = willResume ? "Resume with another budget…" : "Change the budget…";
  return !subagent && !hasEnded(state) && { label, run };
}

function backgroundAction({ session, tree }: ActionTarget): Action | false {
  const run = async () => {
    await session.foreground.moveToBackground(tree.run.runId);
    return "Its result will come as a follow-up.";
  };
  return session.foreground.isAwaited(tree.run.runId) && { label: "Move to the background", run };
}

function retryAction(target: ActionTarget): Action | false {
  const { state, subagent, cwd } = target.tree.run;
  const run = async () => {
    const request = { ...requestParams(target), wait: false, foreground: false };
    const retried = subagent
      ? target.session.call("subagent.retry", { ...request, context: { ...request.context, cwd } })
      : target.session.call("retry", { ...request, byPerson: true });
    target.goTo((await retried).runId);
  };
  return (state === "failed" || state === "stopped") && { label: "Retry", run };
}

function stopAction(target: ActionTarget): Action | false {
  const { session, tree } = target;
  const run = async () => {
    const text = tree.run.subagent
      ? "It ends at once. A retry would start afresh."
      : "Its agents and commands end at once. A retry would reuse what has completed.";
    if (!(await confirm(session, `Stop ${tree.run.workflowName}?`, text, "Stop"))) return;
    return (await session.call("stop", requestParams(target))).stopped ? "Stopped." : "It had ended already.";
  };
  return !hasEnded(tree.run.state) && { label: "Stop…", run };
}

function deleteAction(target: ActionTarget): Action | false {
  const { session, tree } = target;
  const run = async () => {
    const text = "Its results, transcripts, worktrees and branches are deleted too.";
    if (!(await confirm(session, `Delete ${tree.run.workflowName}?`, text, "Delete"))) return;
    await session.call("delete", requestParams(target));
    target.goTo(undefined);
  };
  return hasEnded(tree.run.state) && { label: "Delete…", run };
}

function runArtifactAction(target: ActionTarget, kind: "script" | "result"): Action | false {
  const { runId, subagent } = target.tree.run;
  return !subagent && { label: `Open the ${kind} in the editor`, run: () => openInEditor(target, { runId, kind }) };
}

function artifactName(node: Node, kind: GetArtifact["kind"]): string {
  return kind === "systemPrompt" ? "system prompt" : kind === "result" && node.kind === "shell" ? "output" : kind;
}

function nodeArtifactAction(target: NodeActionTarget, kind: GetArtifact["kind"]): Action {
  const { tree, node } = target;
  const run = () => openInEditor(target, { runId: tree.run.runId, kind, path: node.id });
  return { label: `Open the ${artifactName(node, kind)} in the editor`, run };
}

function readAction(target: NodeActionTarget): Action | undefined | false {
  const { tree, node } = target;
  const kind = node.kind === "shell" ? "result" : "transcript";
  const name = artifactName(node, kind);
  const run = () => openInPager(target, { runId: tree.run.runId, kind, path: node.id }, `${node.title} › ${name}`);
  return node.artifacts?.includes(kind) && { label: `Read the ${name}`, run };
}

function steerAction(target: NodeActionTarget): Action | false {
  const { session, node } = target;
  const run = () =>
    promptText(session, {
      title: `Steer ${node.title}`,
      text: "The agent reads this before its next turn.",
      async accept(text) {
        await session.call("steer", { ...requestParams(target), agent: node.id, text: requireText(text) });
        return "Sent.";
      },
    });
  return node.kind === "agent" && !hasEnded(node.state) && { label: "Steer…", run };
}

function restartAction(target: NodeActionTarget): Action | false {
  const { session, node } = target;
  const run = async () => {
    const text = "What it is doing is cut off, and it goes on from its last finished turn.";
    if (!(await confirm(session, `Restart ${node.title}?`, text, "Restart"))) return;
    await session.call("restart", { ...requestParams(target), agent: node.id });
    return "Restarted.";
  };
  return node.kind === "agent" && node.state === "running" && { label: "Restart…", run };
}

/** Offers to copy a shell command. It is fetched, because a node holds only its beginning. */
function copyCommandAction({ session, tree, node }: NodeActionTarget): Action | false {
  const fetchCommand = async () =>
    (await session.call("artifact", { runId: tree.run.runId, kind: "command", path: node.id })).text;
  return node.kind === "shell" && copyAction("the command", fetchCommand);
}

function copyAction(name: string, source: string | (() => Promise<string>) | undefined): Action | false {
  if (source === undefined) return false;
  const run = async () => {
    const text = typeof source === "string" ? source : await source();
    try {
      await copyToClipboard(text);
    } catch (error) {
      throw new Error(`${messageOf(error)}\n${text}`); // The user can then select the text instead.
    }
    return `Copied ${text}`;
  };
  return { label: `Copy ${name}`, run };
}

/** Offers to open an agent's session in a new pane. If none can be opened, the error names a command to type. */
function attachAction(target: NodeActionTarget): Action | false {
  const { session, tree, node } = target;
  const isActive = !hasEnded(node.state) && node.state !== "paused" && tree.run.state !== "interrupted";
  const run = async () => {
    await session.call("attach.pane", { ...requestParams(target), agent: node.id });
    return isActive ? "It moves to the new pane when its turn is over." : "A copy is open in the new pane.";
  };
  const isOffered = node.kind === "agent" && !node.attached && (isActive || node.artifacts?.includes("transcript"));
  return Boolean(isOffered) && { label: isActive ? "Take over in Pi" : "Open a copy in Pi", run };
}

/** The actions that extensions register for an agent. They run in the daemon, and their dialogs are shown here. */
export class ExtensionActions {
  readonly #session: Session;
  readonly #frame: Frame<string>;
  #offered: { run: Summary; agent: string; actions: OfferedAction[] } | undefined;
  #loads = 0;

  constructor(session: Session, frame: Frame<string>) {
    [this.#session, this.#frame] = [session, frame];
  }

  /** Fetches the actions that apply to the node now. */
  async load(tree: Tree, node: Node | undefined): Promise<void> {
    if (!tree.extended || node?.kind !== "agent") return;
    const [{ run }, agent, load] = [tree, node.id, ++this.#loads];
    const request = { runId: run.runId, agent, context: this.#session.userContext(run) };
    const { actions = [], problems = [] } = await this.#session.call("action.list", request);
    if (load !== this.#loads) return;
    this.#offered = { run, agent, actions };
    if (problems.length > 0) this.#frame.showError(problems.join("\n"));
  }

  /** Returns the node's actions as of the last `load`. */
  forNode(node: Node | undefined): Action[] {
    if (!this.#offered || this.#offered.agent !== node?.id) return [];
    const { run, agent, actions } = this.#offered;
    return actions.map(({ name, label }) => ({ label, key: `/${name}`, run: () => this.#run(run, agent, name) }));
  }

  /** Runs an action and shows its dialogs. Closing the navigator cancels it. */
  async #run(run: Summary, agent: string, action: string): Promise<void> {
    const [session, key, finished] = [this.#session, randomUUID(), new AbortController()];
    const cancel = () => void session.call("action.cancel", { key }).catch(() => {});
    this.#frame.signal.addEventListener("abort", cancel, { signal: finished.signal });
    const onDialog = (request: { key: string; dialog: Dialog }) =>
      request.key === key && answerDialog(session, key, request.dialog, finished.signal).catch(this.#frame.showError);
    session.on("action.dialog", onDialog, finished.signal);
    try {
      await session.call("action.run", { runId: run.runId, agent, action, key, context: session.userContext(run) });
    } finally {
      finished.abort();
    }
  }
}

async function answerDialog(session: Session, key: string, dialog: Dialog, signal: AbortSignal): Promise<void> {
  if (dialog.kind === "notify") return session.ctx.ui.notify(plain(dialog.title), dialog.level);
  const value = await showDialog(session, dialog, signal);
  if (!signal.aborted) await session.call("action.answer", { key, dialog: dialog.number, value });
}

function showDialog(session: Session, { kind, title, text, options = [] }: Dialog, signal: AbortSignal) {
  if (kind === "input") return promptLine(session, { title, text, accept: (typed) => typed }, { signal });
  if (kind === "select")
    return choose(session, { title, text, options: options.map((each) => [each, each]) }, { signal });
  return choose(session, { title, text, options: Object.entries({ No: false, Yes: true }) }, { signal });
}

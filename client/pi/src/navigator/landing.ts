/** The actions on a run's worktrees, and the dialogs in which the user agrees to land or drop them. */

import { changeSummary } from "../draw/diff.ts";
import { flatten } from "../draw/rows.ts";
import { joined, oneLine } from "../draw/text.ts";
import { hasWork, toLand } from "../draw/worktrees.ts";
import type { Land, Tree, WorktreeSummary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import type { Action, ActionTarget } from "./action.ts";
import { fetchDiff, showDiff } from "./diff.ts";
import { choose, confirm, promptLine, requireText } from "./prompts.ts";

type LandOptions = Pick<Land, "onto" | "check" | "resolve" | "pr" | "keepCommits" | "message">;

/** A node has only this much of its command. */
const COMMAND_LENGTH = 500;

export function diffAction({ session, tree: { run } }: ActionTarget, worktree: WorktreeSummary): Action | false {
  const { name, changed } = worktree;
  const show = async () => showDiff(session, `${run.workflowName} › @${name}`, await fetchDiff(session, run, name));
  return changed && { label: "Read the diff", run: show };
}

export function landAction(target: ActionTarget, worktree: WorktreeSummary): Action | false {
  const run = () => land(target, [worktree]);
  return hasEnded(target.tree.run.state) && hasWork(worktree) && { label: "Land…", run };
}

export function landAllAction(target: ActionTarget): Action | false {
  const worktrees = toLand(target.tree.worktrees);
  const label = worktrees.length > 1 ? "Land all…" : `Land @${worktrees[0]?.name}…`;
  return hasEnded(target.tree.run.state) && worktrees.length > 0 && { label, run: () => land(target, worktrees) };
}

export function dropAction({ session, tree }: ActionTarget, worktree: WorktreeSummary): Action | false {
  const { name } = worktree;
  const request = { runId: tree.run.runId, worktrees: [name], context: session.userContext(tree.run) };
  const keptBecause = async (force: boolean) =>
    (await session.call("drop", { ...request, force })).find(({ dropped }) => !dropped)?.reason;
  const run = async () => {
    const { title, text } = await describeDrop(session, tree, [worktree]);
    if (!(await confirm(session, title, text, "Drop"))) return;
    let reason = await keptBecause(false);
    if (reason && !(await confirm(session, `@${name} is kept`, reason, "Drop it anyway, and lose that"))) return;
    reason &&= await keptBecause(true);
    if (reason) throw new Error(reason);
    return `Dropped @${name}.`;
  };
  return hasEnded(tree.run.state) && !worktree.dropped && { label: "Drop…", run };
}

/** Asks for the check and for consent, starts the landing, and goes to its run. */
async function land({ session, tree, goTo }: ActionTarget, worktrees: WorktreeSummary[]): Promise<void> {
  const options: LandOptions = {};
  if (worktrees.some((each) => !each.launchBranch)) {
    options.onto = await askForBranch(session, "");
    if (options.onto === undefined) return;
  }
  options.check = await askForCheck(session, tree, worktrees, options);
  if (options.check === undefined) return;
  for (;;) {
    const how = await choose<LandOptions | "branch" | undefined>(session, {
      ...(await describeLanding(session, tree, worktrees, options)),
      options: [
        ["Cancel", undefined],
        ["Land", {}],
        ["Land, and have an agent mend a conflict or a failing check", { resolve: true }],
        ["Push, and open a pull request instead", { pr: true }],
        ["Choose another branch…", "branch"],
      ],
    });
    if (!how) return;
    if (how === "branch") options.onto = (await askForBranch(session, options.onto ?? "")) ?? options.onto;
    else {
      const request = { runId: tree.run.runId, worktrees: worktrees.map(({ name }) => name), ...options, ...how };
      return goTo(
        (await session.call("land", { ...request, wait: false, context: session.userContext(tree.run) })).runId,
      );
    }
  }
}

function askForBranch(session: Session, value: string): Promise<string | undefined> {
  return promptLine(session, { title: "Land on which branch?", value, accept: requireText });
}

/** Asks for the check, starting from the setting or an earlier landing's. Returns an empty string for none. */
async function askForCheck(session: Session, tree: Tree, worktrees: WorktreeSummary[], options: LandOptions) {
  const earlier = tree.worktrees?.findLast(({ landed }) => landed?.check)?.landed?.check;
  const known = (await configuredCheck(session)) ?? earlier ?? "";
  const commands = commandsIn(tree, worktrees);
  return promptLine(session, {
    title: `Land ${subject(worktrees, options)}`,
    text: "Which command must pass on the result, before the branch moves? Leave it empty to check nothing.",
    value: known,
    suggest: (typed) => commands.filter((command) => command.startsWith(typed) && command !== typed),
    accept: (typed) => (typed === oneLine(known) ? known : typed),
  });
}

/** Reads the `landCheck` setting. */
export async function configuredCheck(session: Session): Promise<string | undefined> {
  const { settings } = await session.call("catalog", { context: session.context() });
  return typeof settings.landCheck === "string" ? settings.landCheck : undefined;
}

/** Lists the commands that ran in the worktrees, the latest first, except those that a line cannot hold exactly. */
function commandsIn(tree: Tree, worktrees: WorktreeSummary[]): string[] {
  const names = new Set<string | undefined>(worktrees.map(({ name }) => name));
  const commands = flatten(tree.nodes).flatMap(({ node }) => (names.has(node.worktree) && node.command) || []);
  return [...new Set(commands.reverse())].filter((each) => each === oneLine(each) && each.length < COMMAND_LENGTH);
}

function subject(worktrees: WorktreeSummary[], { onto }: LandOptions): string {
  const branches = new Set(worktrees.map(({ launchBranch }) => onto ?? launchBranch ?? "the branch at launch"));
  return `${nameOrCount(worktrees)} on ${[...branches].join(" and ")}`;
}

function nameOrCount(worktrees: WorktreeSummary[]): string {
  return worktrees.length === 1 ? `@${worktrees[0]?.name}` : `${worktrees.length} worktrees`;
}

/** Builds the question that the user must agree to before a landing starts. */
export async function describeLanding(
  session: Session,
  tree: Tree,
  worktrees: WorktreeSummary[],
  options: LandOptions,
) {
  const { check, pr, resolve, keepCommits, message } = options;
  const terms = [
    pr && "This pushes the changes to the remote, where others can see them.",
    check ? `Check: ${check}` : "No check will run.",
    resolve && "An agent will mend a conflict or a failing check.",
    keepCommits && "Every step's commit is kept.",
    message && `Message: ${message}`,
  ];
  return {
    title: `${pr ? "Open a pull request for" : "Land"} ${subject(worktrees, options)}?`,
    text: `${joined(terms, "\n")}\n\n${await listing(session, tree, worktrees)}`,
  };
}

/** Builds the question that the user must agree to before worktrees are dropped. */
export async function describeDrop(session: Session, tree: Tree, worktrees: WorktreeSummary[]) {
  const terms = "A dropped worktree loses its folder and its branch. Its diff can still be read.";
  return { title: `Drop ${nameOrCount(worktrees)}?`, text: `${terms}\n\n${await listing(session, tree, worktrees)}` };
}

/** Gives a line to each worktree, with the size of its changes and how its last command ended. */
async function listing(session: Session, { run }: Tree, worktrees: WorktreeSummary[]): Promise<string> {
  const node = worktrees.length === 1 ? `@${worktrees[0]?.name}` : undefined;
  const request = { runId: run.runId, node, stat: true, context: session.userContext(run) };
  const diff = await session.call("diff", request).catch(() => undefined); // The sizes are only a help.
  const lines = worktrees.map((each) => {
    const files = hasWork(each) && diff?.worktrees.find(({ name }) => name === each.name)?.files;
    return oneLine(`@${each.name}${files ? ` (${changeSummary(files)})` : ""}: ${each.text}`);
  });
  return lines.join("\n");
}

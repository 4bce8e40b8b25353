/** The actions on a run's worktrees, and the dialogs in which the user agrees to land or drop them. */

import { WorkflowError } from "../daemon/errors.ts";
import { changeSummary } from "../draw/diff.ts";
import { flatten } from "../draw/rows.ts";
import { joined, oneLine } from "../draw/text.ts";
import { hasWork, toLand } from "../draw/worktrees.ts";
import type { Land, Summary, Tree, WorktreeSummary } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import type { Action, ActionTarget } from "./action.ts";
import { fetchDiff, showDiff } from "./diff.ts";
import { choose, confirm, promptLine, requireText } from "./prompts.ts";

type LandOptions = Pick<Land, "worktrees" | "onto" | "check" | "resolve" | "pr" | "message">;

/** A node has only this much of its command. */
const COMMAND_LENGTH = 500;

const CHECK_COMMAND = /\b(\w*tests?|\w*check|\w*lint|r?spec|verify|jest|mocha|phpunit|tox|mypy|tsc)\b/;

export function diffAction({ session, tree: { run } }: ActionTarget, worktree: WorktreeSummary): Action | false {
  const { name, changed } = worktree;
  const show = async () => showDiff(session, `${run.workflowName} › @${name}`, await fetchDiff(session, run, name));
  return changed && { label: "Read the diff", run: show };
}

export function landAction(target: ActionTarget, worktree: WorktreeSummary): Action | false {
  const run = () => land(target, [worktree.name]);
  return hasEnded(target.tree.run.state) && hasWork(worktree) && { label: "Land…", run };
}

export function landAllAction(target: ActionTarget): Action | false {
  const [first, second] = toLand(target.tree.worktrees);
  if (!first || target.tree.lands || !hasEnded(target.tree.run.state)) return false;
  if (second) return { label: "Land all…", run: () => land(target, []) };
  return { label: `Land @${first.name}…`, run: () => land(target, [first.name]) };
}

export function dropAction({ session, tree }: ActionTarget, worktree: WorktreeSummary): Action | false {
  const { name } = worktree;
  const request = { runId: tree.run.runId, worktrees: [name], context: session.userContext(tree.run) };
  const drop = async (force: boolean) =>
    (await session.call("drop", { ...request, force })).find(({ dropped }) => !dropped);
  const run = async () => {
    const { title, text } = await describeDrop(session, tree, [worktree]);
    if (!(await confirm(session, title, text, "Drop"))) return;
    let kept = await drop(false);
    if (kept?.losses?.length) {
      const why = `It is kept because ${kept.losses.join("; ")}.\n\nIts folder is ${worktree.path}`;
      if (!(await confirm(session, `Drop @${name} anyway?`, why, "Drop it, and lose that for good"))) return;
      kept = await drop(true);
    }
    if (kept) throw new Error(`It is kept because ${kept.reason}`);
    return `Dropped @${name}.`;
  };
  return hasEnded(tree.run.state) && !worktree.dropped && { label: "Drop…", run };
}

/** Asks for the check and for consent, starts the landing, and goes to its run. No names means all. */
async function land({ session, tree: shown, goTo }: ActionTarget, names: string[]): Promise<void> {
  // A landing only borrows its worktrees, and does not have the commands that ran in them.
  const tree = shown.lands ? await session.call("tree", { runId: shown.lands }) : shown;
  const worktrees = (tree.worktrees ?? []).filter((each) => (names.length ? names.includes(each.name) : each.landable));
  const options: LandOptions = { worktrees: names };
  if (worktrees.some((each) => !each.launchBranch)) {
    options.onto = await askForBranch(session, "");
    if (options.onto === undefined) return;
  }
  const check = await askForCheck(session, tree, worktrees, options);
  if (check === undefined) return;
  options.check = check || undefined;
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
      const request = { runId: tree.run.runId, ...options, ...how };
      return goTo(
        (await session.call("land", { ...request, foreground: false, context: session.userContext(tree.run) })).runId,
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
  const configured = await configuredCheck(session, tree.run);
  const known = configured ?? earlier ?? "";
  const commands = commandsIn(tree, worktrees);
  return promptLine(session, {
    title: `Land ${subject(worktrees, options)}`,
    text: `Which command must pass before the branch moves? Leave it empty for ${configured ? "the landCheck setting" : "no check"}.`,
    value: known,
    suggest: (typed) => commands.filter((each) => each !== typed && (typed === known || each.startsWith(typed))),
    accept: (typed) => (typed === oneLine(known) ? known : typed || (configured ?? "")),
  });
}

/** Reads the `landCheck` setting of the run's folder, or else the one that the run was launched with. */
export async function configuredCheck(session: Session, run: Summary): Promise<string | undefined> {
  const { settings } = await session.call("catalog", { context: { ...session.userContext(run), cwd: run.cwd } });
  if (typeof settings.landCheck === "string" && settings.landCheck) return settings.landCheck;
  return (await session.call("trajectory.timeline", { runId: run.runId, after: Number.MAX_SAFE_INTEGER })).landCheck;
}

/** Lists the worktrees' commands that a line can hold exactly: tests and linters first, and otherwise the latest. */
function commandsIn(tree: Tree, worktrees: WorktreeSummary[]): string[] {
  const names = new Set<string | undefined>(worktrees.map(({ name }) => name));
  const commands = flatten(tree.nodes).flatMap(({ node }) => (names.has(node.worktree) && node.command) || []);
  const exact = [...new Set(commands.reverse())].filter(
    (each) => each === oneLine(each) && each.length < COMMAND_LENGTH,
  );
  const isCheck = (command: string) => Number(CHECK_COMMAND.test(command.split(">")[0] ?? ""));
  return exact.sort((a, b) => isCheck(b) - isCheck(a));
}

function subject(worktrees: WorktreeSummary[], { onto }: LandOptions): string {
  const branches = new Set(worktrees.map(({ launchBranch }) => onto ?? launchBranch ?? "the branch at launch"));
  return `${nameOrCount(worktrees)} on ${[...branches].join(" and ")}`;
}

function nameOrCount(worktrees: WorktreeSummary[]): string {
  return worktrees.length === 1 ? `@${worktrees[0]?.name}` : `${worktrees.length} worktrees`;
}

/** Builds the question that the user must agree to before a landing starts. Throws if nothing would land. */
export async function describeLanding(session: Session, tree: Tree, chosen: WorktreeSummary[], options: LandOptions) {
  const { check, pr, resolve, message } = options;
  const reasons = chosen.map((each) => (check || options.worktrees?.length ? undefined : each.heldBack));
  const worktrees = chosen.filter((_, index) => !reasons[index]);
  const held = chosen.flatMap(({ name }, index) => (reasons[index] ? oneLine(`@${name}: ${reasons[index]}`) : []));
  const heldBack = held.length > 0 && ["Held back, unless you give a check or land it by name:", ...held].join("\n");
  if (!worktrees.length) throw new WorkflowError({ code: "LAND_FAILED", message: `Nothing would land. ${heldBack}` });
  const terms = [
    pr && "This pushes the changes to the remote, where others can see them.",
    check ? `Check: ${check}` : "No check will run.",
    resolve && "An agent will mend a conflict or a failing check.",
    message && `Message: ${message}`,
  ];
  return {
    title: `${pr ? "Open a pull request for" : "Land"} ${subject(worktrees, options)}?`,
    text: joined([joined(terms, "\n"), await listing(session, tree, worktrees), heldBack], "\n\n"),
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

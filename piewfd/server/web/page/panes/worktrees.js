/** Draws the list beside the Changes tab: each worktree's state, with the buttons that land or drop it. */

/** @import { Run } from "../data/run.js" */
/** @import { LastCommand, WorktreeSummary } from "../types.d.ts" */
import { button } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { count } from "../base/formats.mjs";
import { mark } from "../base/icons.js";
import { revealedLine } from "../base/text.js";
import { dropWorktree, landWorktrees } from "../data/landing.js";
import { hasEnded, REPORT } from "../data/source.js";
import { app, update } from "../data/state.js";

/**
 * Returns the worktree whose diff is shown: the chosen one, or else the likeliest to need a review.
 * @param {Run} run
 */
function shownWorktree({ latest: { worktrees = [], waitingOn = [] } }) {
  const named = (/** @type {string | undefined} */ wanted) => worktrees.find(({ name }) => name === wanted);
  const changed = worktrees.filter((each) => each.changed);
  return named(app.worktree) ?? named(waitingOn[0]?.worktree) ?? changed.find((each) => each.landable) ?? changed[0];
}

export function drawWorktrees() {
  const run = app.tab === "changes" ? app.run : undefined;
  byId("worktrees").hidden = !run;
  if (!run) return patch(byId("worktrees"));
  const { run: about, worktrees = [] } = run.latest;
  app.worktree = shownWorktree(run)?.name; // It stays, even when another becomes likelier.
  const mayAct = !REPORT && hasEnded(about.state);
  const waiting = worktrees.filter((each) => each.landable && each.changed);
  const landAll = mayAct && waiting.length > 1 && button("Land all", () => landWorktrees(run, waiting, { all: true }));
  const items = worktrees.map((each) => worktreeItem(run, each, mayAct));
  patch(byId("worktrees"), h("header", h("h2", count(worktrees.length, "worktree")), landAll), h("ul", items));
}

/**
 * @param {Run} run
 * @param {WorktreeSummary} worktree
 * @param {boolean} mayAct
 */
function worktreeItem(run, worktree, mayAct) {
  const { name, branch, changed, landed, dropped, lastCommand } = worktree;
  const choice = { type: "button", "aria-pressed": name === app.worktree, title: branch };
  const buttons = [
    changed && !landed && button("Land", () => landWorktrees(run, [worktree]), { tone: "primary" }),
    button("Drop", () => dropWorktree(run, worktree)),
  ];
  return h(
    "li.worktree",
    { "data-key": `${run.id} ${name}`, "aria-label": name, onclick: () => update({ worktree: name }) },
    h("div.title", h("button.name", choice, revealedLine(name)), worktreePill(worktree)),
    landed && h("p.where", destination(landed), landed.commit && !landed.check && ", unchecked"),
    lastCommand && commandEnding(lastCommand),
    mayAct && !dropped && h("div.means", buttons),
  );
}

/** @param {WorktreeSummary} worktree */
function worktreePill({ changed, landed, dropped }) {
  if (landed) return h("span.pill.good", landed.pullRequest ? "Pull request" : "Landed");
  if (dropped) return h("span.pill.idle", "Dropped");
  return changed ? h("span.pill.busy", "Changed") : h("span.pill.idle", "No changes");
}

/** @param {NonNullable<WorktreeSummary["landed"]>} landed */
function destination({ onto, commit, pullRequest }) {
  const target = h("code", onto);
  if (!pullRequest) return commit ? ["On ", target, " as ", h("code", commit.slice(0, 8))] : ["Already on ", target];
  const link = { href: pullRequest, target: "_blank", rel: "noreferrer" };
  return ["For ", target, ": ", /^https?:\/\//.test(pullRequest) ? h("a", link, pullRequest) : pullRequest];
}

/** @param {LastCommand} command */
function commandEnding({ title, exitCode, isStale }) {
  const ending =
    exitCode === 0 ? "passed" : typeof exitCode === "number" ? `exited with ${exitCode}` : "has not exited";
  const state = exitCode === 0 ? (isStale ? "stalled" : "completed") : exitCode ? "failed" : "queued";
  const words = [
    "Its last command, ",
    h("code", revealedLine(title)),
    `, ${ending}${isStale ? ", before later edits" : ""}`,
  ];
  return h("p.ending", mark(state), h("span", words));
}

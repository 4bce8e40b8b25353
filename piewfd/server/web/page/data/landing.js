/** Lands or drops a run's worktrees, once the person has confirmed it. */

/** @import { WorktreeSummary } from "../types.d.ts" */
/** @import { Run } from "./run.js" */
import { dialog } from "../base/controls.js";
import { h } from "../base/dom.js";
import { count } from "../base/formats.mjs";
import { perform } from "./actions.js";
import { addressOf } from "./polling.js";
import { call } from "./source.js";

/** @type {Map<string, {onto?: string, check?: string}>} What was last typed for a run or its landings. */
const lastTyped = new Map();

/**
 * Asks for the target and the check, starts a landing, and opens that run.
 * @param {Run} run
 * @param {WorktreeSummary[]} chosen
 * @param {{all?: boolean}} [scope] With `all` no names are sent, so that untested work that failed is refused.
 */
export async function landWorktrees({ id: runId, latest }, chosen, { all } = {}) {
  const names = chosen.map(({ name }) => name);
  const targets = [...new Set(chosen.map(({ launchBranch }) => launchBranch))];
  const source = latest.lands ?? runId;
  const [launchBranch, typed] = [targets.length === 1 ? targets[0] : undefined, lastTyped.get(source)];
  const onto = landingField(typed?.onto ?? launchBranch, launchBranch ?? "The branch that each was made on");
  const check = landingField(typed?.check ?? latest.landCheck, "The landCheck setting, or else none");
  const failed = chosen.filter(({ lastCommand }) => lastCommand && lastCommand.exitCode !== 0).map(({ name }) => name);
  const held = chosen.filter(({ heldBack }) => heldBack).map(({ name }) => name);
  const body = h(
    "div.fields",
    all && h("p", `In this order: ${names.join(", ")}.`),
    failed.length > 0 && h("p.warning", `The last command failed in ${failed.join(", ")}.`),
    all && held.length > 0 && h("p.hint", `Held back, unless there is a check: ${held.join(", ")}.`),
    h("label", "Target branch", onto),
    h("label", "Check command", check),
    h("p.hint", "The check runs as you, on the changes as they would land. The branch moves only if it passes."),
  );
  if (!(await dialog(`Land ${all ? count(names.length, "worktree") : names[0]}?`, body, "Land", "primary"))) return;
  const given = { onto: onto.value.trim() || undefined, check: check.value.trim() || undefined };
  lastTyped.set(source, { ...given, onto: given.onto === launchBranch ? undefined : given.onto });
  await perform(`land ${runId}`, async () => {
    const request = { runId, worktrees: all ? [] : names, ...given, foreground: false };
    location.hash = addressOf((await call("land", request, { cwd: latest.run.cwd })).runId);
  });
}

/**
 * @param {string | undefined} value
 * @param {string} placeholder
 */
function landingField(value, placeholder) {
  // An `input` would join the lines of a check that has several.
  const field = h("textarea", { rows: 1, placeholder, spellcheck: "false", autocapitalize: "off" }, value);
  return /** @type {HTMLTextAreaElement} */ (field);
}

/**
 * Drops a worktree. If it is kept, this says why, and offers to force it.
 * @param {Run} run
 * @param {WorktreeSummary} worktree
 */
export async function dropWorktree({ id: runId }, { name, branch }) {
  const text = `Its folder and the branch ${branch} are removed. The run's log stays, and so does this diff.`;
  if (!(await dialog(`Drop ${name}?`, text, "Drop"))) return;
  await perform(`drop ${runId} ${name}`, async () => {
    for (const force of [false, true]) {
      const kept = (await call("drop", { runId, worktrees: [name], force })).find(({ dropped }) => !dropped);
      if (!kept || !(await dialog(`${name} is kept`, kept.reason, force ? undefined : "Drop anyway"))) return;
    }
  });
}

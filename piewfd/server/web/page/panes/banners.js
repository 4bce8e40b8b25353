/** Draws the banners above the timeline: why the run failed, and what it waits on, with controls to clear that. */

/** @import { Child } from "../base/dom.js" */
/** @import { Blocker, Dimension, Summary, Timeline } from "../types.d.ts" */
import { button, dialog, textForm } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { contextText, count } from "../base/formats.mjs";
import { mark } from "../base/icons.js";
import { DIMENSIONS, plain } from "../base/text.js";
import { perform, respondTo, resumeRun } from "../data/actions.js";
import { blockerLabel } from "../data/attention.js";
import { call, REPORT } from "../data/source.js";
import { app, update } from "../data/state.js";
import { artifactView } from "./reader.js";

/** @typedef {NonNullable<Timeline["budget"]>} Budget */

const MOST_BANNERS = 20;

export function drawBanners() {
  if (!app.run) return patch(byId("asks"));
  const { run, nulls, waitingOn = [] } = app.run.latest;
  const { error } = run;
  patch(
    byId("asks"),
    error &&
      card("error", "failed", `${error.code}${error.line ? `, at line ${error.line}` : ""}`, plain(error.message)),
    nulls && card("nulls", "stalled", "Some calls returned null", nulls.message),
    waitingOn.slice(0, MOST_BANNERS).map((blocker) => blockerCard(run, blocker)),
    waitingOn.length > MOST_BANNERS &&
      h("p.quiet", `${count(waitingOn.length - MOST_BANNERS, "more question")} will follow.`),
  );
}

/**
 * @param {string} key
 * @param {string} state
 * @param {string} title
 * @param {Child | Child[]} words
 * @param {Child[]} [controls]
 * @param {Child} [review] It stays in sight below the words, and a report has it too.
 */
function card(key, state, title, words, controls, review) {
  return h(
    `section.card.${state === "failed" ? "bad" : "wait"}`,
    { "data-key": `${app.runId} ${key}`, "aria-label": title },
    mark(state),
    h("div.words", h("strong", title), h("div.said", words), review),
    controls && !REPORT && h("div.means", controls),
  );
}

/**
 * @param {Summary} run
 * @param {Blocker} blocker
 */
function blockerCard(run, blocker) {
  const { kind, name = "", prompt, context, choices = [], message, beforeCommand, command, nextStep } = blocker;
  const approveOrReject = [
    button("Approve", () => respondTo(run, blocker, { approved: true }), { tone: "primary" }),
    button("Reject", () => respondTo(run, blocker, { approved: false })),
  ];
  const details = plain(contextText(context));
  const asked = [plain(prompt ?? ""), details && h("code.context", details)];
  const review = reviewButtons(run, blocker);
  if (kind === "checkpoint") return card(name, "awaiting_input", name, asked, approveOrReject, review);
  if (kind === "ask") {
    const answer = (/** @type {string} */ text) => respondTo(run, blocker, { text });
    const isOpen = blocker.freeform || !choices.length;
    const written = isOpen && textForm(`${run.runId} ask ${name}`, "Your answer", "Answer", answer);
    const buttons = choices.map((each) => button(each, () => answer(each)));
    return card(name, "awaiting_input", name, asked, [...buttons, written], review);
  }
  if (kind === "proposal")
    return card(kind, "awaiting_input", "A new budget", limitsOf(blocker.proposed ?? {}), approveOrReject);
  const budget = /** @type {Budget | undefined} */ (nextStep?.params.budget);
  if (budget)
    return card(kind, "budget_exhausted", "The budget is used up", "Nothing is lost.", [raiseForm(run, budget)]);
  const title = { pause: "Paused", environment: "Interrupted" }[kind] ?? blockerLabel(kind);
  const words = command ? [beforeCommand, h("code", command)] : message;
  return card(`${kind} ${blocker.provider}`, kind === "pause" ? "paused" : "stalled", title, words);
}

/**
 * Creates the buttons that show what a question is about: its worktree's diff, and a context that was cut.
 * @param {Summary} run
 * @param {Blocker} blocker
 */
function reviewButtons({ runId }, { name = "", path, worktree, contextCut }) {
  const isChanged = app.run?.latest.worktrees?.some((each) => each.name === worktree && each.changed);
  const showChanges = () => update({ tab: "changes", worktree });
  const showContext = () =>
    perform(`context ${runId} ${path}`, async () => {
      dialog(name, artifactView(await call("artifact", { runId, kind: "context", path })));
    });
  const buttons = [
    worktree && (isChanged ? button("Show the changes", showChanges) : `No changes in ${worktree} so far.`),
    contextCut && button("Show full context", showContext),
  ];
  return buttons.some(Boolean) && h("div.review", buttons);
}

/** @param {Budget} budget */
function limitsOf(budget) {
  const limits = Object.entries(budget).flatMap(([dimension, thresholds]) => {
    const { name, show } = DIMENSIONS[/** @type {Dimension} */ (dimension)];
    return Object.entries(thresholds).map(([threshold, limit]) => `${name} ${show(limit)} (${threshold})`);
  });
  return limits.join(", ") || "No limits";
}

/**
 * @param {Summary} run
 * @param {Budget} advised
 */
function raiseForm(run, advised) {
  /** @type {Record<string, string>} */
  const units = { costUsd: "Dollars", tokens: "Tokens", durationMs: "Milliseconds", agentLaunches: "Agents" };
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const typed = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    resumeRun(run, Object.fromEntries(typed.map(([dimension, limit]) => [dimension, { hard: Number(limit) }])));
  };
  const fields = Object.entries(advised).map(([name, { hard }]) => {
    const step = name === "costUsd" ? "any" : 1;
    return h("label", units[name], h("input", { type: "number", name, value: hard, min: 0, step, required: true }));
  });
  return h("form.raise", { onsubmit }, fields, h("button.button.primary", "Raise and resume"));
}

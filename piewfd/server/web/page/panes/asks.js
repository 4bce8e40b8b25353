/** What a run waits on, with the means to clear it; and why it failed. */

/** @import { Obstacle, Summary, Timeline, Usage } from "../types.d.ts" */
/** @import { Child } from "../base/dom.js" */
import { button, composer } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { count, DIMENSIONS, plain } from "../base/format.js";
import { mark } from "../base/icons.js";
import { respondTo, resumeRun } from "../data/actions.js";
import { wordsFor } from "../data/attention.js";
import { REPORT } from "../data/source.js";
import { app } from "../data/state.js";

/** @typedef {NonNullable<Timeline["budget"]>} Budget */

const MOST_ASKS = 20;

export function drawAsks() {
  if (!app.run) return patch(byId("asks"));
  const { run, nulls, waitingOn = [] } = app.run.latest;
  const { error } = run;
  patch(
    byId("asks"),
    error &&
      card("error", "failed", `${error.code}${error.line ? `, at line ${error.line}` : ""}`, plain(error.message)),
    nulls && card("nulls", "stalled", "Not all of it worked", nulls.message),
    waitingOn.slice(0, MOST_ASKS).map((obstacle) => obstacleCard(run, obstacle)),
    waitingOn.length > MOST_ASKS &&
      h("p.quiet", {}, `${count(waitingOn.length - MOST_ASKS, "more question")} will follow.`),
  );
}

/**
 * @param {string} key
 * @param {string} state
 * @param {string} title
 * @param {Child | Child[]} words
 * @param {Child[]} [means]
 */
function card(key, state, title, words, means) {
  return h(
    `section.card.${state === "failed" ? "bad" : "wait"}`,
    { "data-key": `${app.runId} ${key}`, "aria-label": title },
    mark(state),
    h("div.words", {}, h("strong", {}, title), h("div", {}, words)),
    means && !REPORT && h("div.means", {}, means),
  );
}

/**
 * @param {Summary} run
 * @param {Obstacle} obstacle
 */
function obstacleCard(run, obstacle) {
  const { kind, name = "", prompt, context, choices = [], message, nextStep } = obstacle;
  const verdicts = [
    button("Approve", () => respondTo(run, obstacle, { approved: true }), { tone: "primary" }),
    button("Reject", () => respondTo(run, obstacle, { approved: false })),
  ];
  const asked = [plain(prompt ?? ""), ...contextLines(context).map((line) => h("code.context", {}, plain(line)))];
  if (kind === "checkpoint") return card(name, "awaiting_input", name, asked, verdicts);
  if (kind === "ask") {
    const answer = (/** @type {string} */ text) => respondTo(run, obstacle, { text });
    const isOpen = obstacle.freeform || !choices.length;
    const written = isOpen && composer(`${run.runId} ask ${name}`, "Your answer", "Answer", answer);
    return card(name, "awaiting_input", name, asked, [
      ...choices.map((each) => button(each, () => answer(each))),
      written,
    ]);
  }
  if (kind === "proposal")
    return card(kind, "awaiting_input", "A new budget", limitsOf(obstacle.proposed ?? {}), verdicts);
  const budget = /** @type {Budget | undefined} */ (nextStep?.params.budget);
  if (budget) return card(kind, "budget_exhausted", "The budget is used up", "Nothing is lost.", [raise(run, budget)]);
  const title = { pause: "Paused", environment: "Interrupted" }[kind] ?? wordsFor(kind);
  return card(`${kind} ${obstacle.provider}`, kind === "pause" ? "paused" : "stalled", title, message);
}

/**
 * A field a line, with text as it is: a plan or a diff cannot be read as JSON.
 * @param {unknown} context
 */
function contextLines(context) {
  const shown = (/** @type {unknown} */ value) =>
    typeof value === "string" ? value : JSON.stringify(value, null, 1).replace(/\n\s*/g, " ");
  if (context === null || context === undefined) return [];
  if (typeof context !== "object" || Array.isArray(context)) return [shown(context)];
  return Object.entries(context).map(([name, value]) => {
    const text = shown(value);
    return `${name}:${text.includes("\n") ? "\n" : " "}${text}`;
  });
}

/** @param {Budget} budget */
function limitsOf(budget) {
  const limits = Object.entries(budget).flatMap(([dimension, thresholds]) => {
    const { name, show } = DIMENSIONS[/** @type {keyof Usage} */ (dimension)];
    return Object.entries(thresholds).map(([threshold, limit]) => `${name} ${show(limit)} (${threshold})`);
  });
  return limits.join(", ") || "No limits";
}

/**
 * @param {Summary} run
 * @param {Budget} advised
 */
function raise(run, advised) {
  /** @type {Record<string, string>} */
  const units = { costUsd: "Dollars", tokens: "Tokens", durationMs: "Milliseconds", agentLaunches: "Agents" };
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const typed = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    resumeRun(run, Object.fromEntries(typed.map(([dimension, limit]) => [dimension, { hard: Number(limit) }])));
  };
  const fields = Object.entries(advised).map(([name, { hard }]) => {
    const step = name === "costUsd" ? "any" : 1;
    return h("label", {}, units[name], h("input", { type: "number", name, value: hard, min: 0, step, required: true }));
  });
  return h("form.raise", { onsubmit }, fields, h("button.button.primary", {}, "Raise and resume"));
}

/** What the run has spent over time, against its budget, on the Gantt's own axis. */

/** @import { Run } from "../data/run.js" */
/** @import { Span } from "./scale.js" */
import { tabs } from "../base/controls.js";
import { h } from "../base/dom.js";
import { DIMENSIONS } from "../base/format.js";
import { app, update } from "../data/state.js";
import { placeIn } from "./scale.js";

/**
 * @param {Run} run
 * @param {Span} span
 */
export function costView(run, span) {
  const { budget = {}, run: about } = run.latest;
  if (!about.usage.tokens && !budget.costUsd && !budget.tokens) return [];
  const isPriced = budget.costUsd || (about.usage.costUsd > 0 && !budget.tokens);
  const dimension = app.costDimension ?? (isPriced ? "costUsd" : "tokens");
  const { name, show } = DIMENSIONS[dimension];
  const [used, limits] = [about.usage[dimension], Object.entries(budget[dimension] ?? {})];
  const top = Math.max(used, ...limits.map(([, limit]) => limit)) || 1;
  const heightOf = (/** @type {number} */ amount) => 100 - (amount / top) * 80;

  /** @type {Map<string, number>} A step for each thousandth of the width, at most. */
  const steps = new Map();
  const across = (/** @type {number} */ moment) => Math.min(Math.max(placeIn(span, moment), -1), 101).toFixed(1);
  for (const point of run.costs) steps.set(across(point.at), heightOf(point[dimension]));
  const line = `M-1 100${[...steps].map(([x, y]) => `H${x}V${y.toFixed(1)}`).join("")}H${across(run.now)}`;

  const words = `${name} over time: ${show(used)}${limits.map(([kind, limit]) => `, ${kind} limit ${show(limit)}`).join("")}`;
  const chart = h(
    "svg.curve",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": words },
    h("path.area", { d: `${line}V100Z` }),
    h("path.line", { d: line }),
  );
  const thresholds = limits.map(([kind, limit]) =>
    h(`div.threshold.${kind}`, { style: `top: ${heightOf(limit)}%` }, h("span", {}, `${kind} limit ${show(limit)}`)),
  );
  const choices = /** @type {const} */ (["costUsd", "tokens"]);
  const chooser = tabs(
    choices.map((each) => [each, DIMENSIONS[each].name]),
    dimension,
    (costDimension) => update({ costDimension }),
  );
  return [h("div.label", {}, chooser, h("strong", {}, show(used))), h("div.track", {}, chart, thresholds)];
}

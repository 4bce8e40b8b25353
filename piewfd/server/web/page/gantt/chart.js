/** Draws the Gantt chart with its toolbar and its cost curve. Only the rows in sight are in the document. */

/** @import { Run } from "../data/run.js" */
/** @import { Span } from "./axis.js" */
import { iconButton, tabs } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { CACHE_NOT_COUNTED, newTokens } from "../base/formats.mjs";
import { DIMENSIONS } from "../base/text.js";
import { isInactive } from "../data/source.js";
import { app, update } from "../data/state.js";
import { axisMarks, percentIn, shownSpan, zoomBy } from "./axis.js";
import { ROW_PX, rowsOf, rowView } from "./rows.js";

const SPARE_ROWS = 8;
const LEGEND = [
  ["queued", "Queued"],
  ["waiting", "Waiting"],
  ["running", "Agent"],
  ["running.shell", "Command"],
  ["call", "Tool call"],
  ["reused", "Reused"],
  ["path", "Critical path"],
];

/** The run and the range of rows that are in the document now. */
let drawn = { run: /** @type {Run | undefined} */ (undefined), first: 0, last: 0 };

export function ganttTools() {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => update({ search: target.value });
  const search = { id: "search", type: "search", placeholder: "Find", "aria-label": "Find a row", oninput };
  const onclick = () => update({ onlyCritical: !app.onlyCritical });
  const title = "Show only the critical path (c)";
  return h(
    "div.tools",
    { "data-key": app.runId },
    h("input", { ...search, value: app.search }),
    h("button.button.toggle", { "aria-pressed": app.onlyCritical, title, onclick }, "Critical path"),
    iconButton("minus", "Zoom out (-)", () => zoomBy(2)),
    iconButton("plus", "Zoom in (+)", () => zoomBy(1 / 2)),
    iconButton("fit", "Show the whole run (0)", () => update({ zoom: undefined })),
  );
}

/** @param {Run} run */
export function drawGantt(run) {
  if (drawn.run !== run) byId("scroller").scrollTop = 0;
  if (!drawn.run) byId("legend").append(...LEGEND.map(([kind, words]) => h("span", h(`i.bar.${kind}`), words)));
  const span = shownSpan(run);
  const axis = byId("axis");
  const width = axis.querySelector(".track")?.clientWidth || axis.clientWidth / 2;
  const now = !isInactive(run.latest.run.state) && h("i.now", { style: `left: ${percentIn(span, run.now)}%` });
  const headings = [h("span.name", "Operation"), h("span.figure.spend", "Cost"), h("span.figure", "Time")];
  patch(axis, h("div.label", headings), h("div.track", axisMarks(span, width)));
  patch(byId("grid"), h("div.label"), h("div.track", axisMarks(span, width), now));
  patch(byId("cost"), costView(run, span));
  drawRows(run, true);
}

/**
 * @param {Run} run
 * @param {boolean} hasChanged False after a mere scroll, when the rows that stay visible are not redrawn.
 */
export function drawRows(run, hasChanged) {
  const [scroller, holder, rows, span] = [byId("scroller"), byId("rows"), rowsOf(run), shownSpan(run)];
  holder.style.height = `${rows.length * ROW_PX}px`;
  const first = Math.max(Math.floor(scroller.scrollTop / ROW_PX) - SPARE_ROWS, 0);
  const last = Math.min(Math.ceil((scroller.scrollTop + scroller.clientHeight) / ROW_PX) + SPARE_ROWS, rows.length);
  const views = (/** @type {number} */ from, /** @type {number} */ to) =>
    rows.slice(from, Math.max(from, to)).map((row, offset) => rowView(run, row, from + offset, span));
  if (hasChanged || first >= drawn.last || last <= drawn.first) {
    const nothing = app.search || app.onlyCritical ? "No row matches." : "No operation has begun.";
    patch(holder, views(first, last), !rows.length && h("p.quiet", nothing));
  } else {
    for (let index = drawn.first; index < first; index++) holder.firstChild?.remove();
    for (let index = last; index < drawn.last; index++) holder.lastChild?.remove();
    holder.prepend(...views(first, drawn.first));
    holder.append(...views(drawn.last, last));
  }
  drawn = { run, first, last };
  scroller.setAttribute("aria-activedescendant", holder.querySelector("[aria-selected=true]")?.id ?? "");
}

/**
 * Draws what the run has spent over time, against its budget.
 * @param {Run} run
 * @param {Span} span
 */
function costView(run, span) {
  const { budget = {}, run: about } = run.latest;
  if (!about.usage.tokens && !budget.costUsd && !budget.tokens) return [];
  const isPriced = budget.costUsd || (about.usage.costUsd > 0 && !budget.tokens);
  const dimension = app.costDimension ?? (isPriced ? "costUsd" : "tokens");
  const { name, show } = DIMENSIONS[dimension];
  const limits = Object.entries(budget[dimension] ?? {});
  const withWrites = dimension === "tokens" && limits.length === 0; // Against a limit, it counts as the budget does.
  const used = withWrites ? newTokens(about.usage) : about.usage[dimension];
  const top = Math.max(used, ...limits.map(([, limit]) => limit)) || 1;
  const heightOf = (/** @type {number} */ amount) => 100 - (amount / top) * 80;

  /** @type {Map<string, number>} A step for each thousandth of the width, at most. */
  const steps = new Map();
  const across = (/** @type {number} */ moment) => Math.min(Math.max(percentIn(span, moment), -1), 101).toFixed(1);
  for (const point of run.costs) {
    steps.set(across(point.at), heightOf(point[dimension] + (withWrites ? (point.cacheWrite ?? 0) : 0)));
  }
  const line = `M-1 100${[...steps].map(([x, y]) => `H${x}V${y.toFixed(1)}`).join("")}H${across(run.now)}`;

  const words = `${name} over time: ${show(used)}${limits.map(([kind, limit]) => `, ${kind} limit ${show(limit)}`).join("")}`;
  const chart = h(
    "svg.curve",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": words },
    h("path.area", { d: `${line}V100Z` }),
    h("path.line", { d: line }),
  );
  const thresholds = limits.map(([kind, limit]) =>
    h(`div.threshold.${kind}`, { style: `top: ${heightOf(limit)}%` }, h("span", `${kind} limit ${show(limit)}`)),
  );
  /** @type {["costUsd" | "tokens", string][]} */
  const choices = [
    ["costUsd", DIMENSIONS.costUsd.name],
    ["tokens", DIMENSIONS.tokens.name],
  ];
  const chooser = tabs(choices, dimension, (costDimension) => update({ costDimension }));
  const note = dimension === "tokens" && !withWrites && about.usage.cache && h("span.limit", ` ${CACHE_NOT_COUNTED}`);
  return [h("div.label", chooser, h("strong", show(used), note)), h("div.track", chart, thresholds)];
}

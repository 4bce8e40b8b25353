/** The Gantt chart. Only the rows in sight are in the document. */

/** @import { Run } from "../data/run.js" */
import { iconButton } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { app, update } from "../data/state.js";
import { isAtRest } from "../data/vocabulary.js";
import { axisMarks } from "./axis.js";
import { costView } from "./cost.js";
import { ROW_PX, rowView } from "./row.js";
import { rowsOf } from "./rows.js";
import { placeIn, shownSpan, zoomBy } from "./scale.js";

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

/** What the rows in the document were drawn for. */
let drawn = { run: /** @type {Run | undefined} */ (undefined), first: 0, last: 0 };

export function ganttTools() {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => update({ search: target.value });
  const search = { id: "search", type: "search", placeholder: "Find", "aria-label": "Find a row", oninput };
  const onclick = () => update({ onlyCritical: !app.onlyCritical });
  return h(
    "div.tools",
    { "data-key": app.runId },
    h("input", { ...search, value: app.search }),
    h(
      "button.button.toggle",
      { "aria-pressed": app.onlyCritical, title: "Show only the critical path (c)", onclick },
      "Critical path",
    ),
    iconButton("minus", "Zoom out (-)", () => zoomBy(2)),
    iconButton("plus", "Zoom in (+)", () => zoomBy(1 / 2)),
    iconButton("fit", "Show all the time (0)", () => update({ zoom: undefined })),
  );
}

/** @param {Run} run */
export function drawGantt(run) {
  if (drawn.run !== run) byId("scroller").scrollTop = 0;
  if (!drawn.run)
    patch(
      byId("legend"),
      LEGEND.map(([kind, words]) => h("span", {}, h(`i.bar.${kind}`), words)),
    );
  const span = shownSpan(run);
  const axis = byId("axis");
  const width = axis.querySelector(".track")?.clientWidth || axis.clientWidth / 2;
  const now = !isAtRest(run.latest.run.state) && h("i.now", { style: `left: ${placeIn(span, run.now)}%` });
  const headings = [h("span.name", {}, "Operation"), h("span.figure.spend", {}, "Cost"), h("span.figure", {}, "Time")];
  patch(axis, h("div.label", {}, headings), h("div.track", {}, axisMarks(span, width)));
  patch(byId("grid"), h("div.label"), h("div.track", {}, axisMarks(span, width), now));
  patch(byId("cost"), costView(run, span));
  drawRows(run, true);
}

/**
 * @param {Run} run
 * @param {boolean} hasChanged Otherwise it has only been scrolled, and the rows that stay are left alone.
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
    patch(holder, views(first, last), !rows.length && h("p.quiet", {}, nothing));
  } else {
    for (let index = drawn.first; index < first; index++) holder.firstChild?.remove();
    for (let index = last; index < drawn.last; index++) holder.lastChild?.remove();
    holder.prepend(...views(first, drawn.first));
    holder.append(...views(drawn.last, last));
  }
  drawn = { run, first, last };
  scroller.setAttribute("aria-activedescendant", holder.querySelector("[aria-selected=true]")?.id ?? "");
}

/** One row: its label, its figures and its bars. */

/** @import { Run } from "../data/run.js" */
/** @import { Row } from "./rows.js" */
/** @import { Span } from "./scale.js" */
import { h } from "../base/dom.js";
import { dollars, duration, whole } from "../base/format.js";
import { icon, mark } from "../base/icons.js";
import { app } from "../data/state.js";
import { isGroup, stretchesOf, timeSpent } from "./rows.js";
import { placeIn } from "./scale.js";

export const ROW_PX = 28;

/** In percent of the width. Calls that are closer together are drawn as one. */
const FINEST = 0.2;

/**
 * @param {Run} run
 * @param {Row} row
 * @param {number} index
 * @param {Span} span
 */
export function rowView(run, row, index, span) {
  const { lane, operations, finished } = row;
  const spent = lane && !isGroup(row) ? timeSpent(lane, run.now) : { running: (row.end ?? run.now) - row.start };
  const time = (spent.running ?? 0) + (spent.waiting ?? 0);
  const label = h(
    "div.label",
    { style: `--depth: ${row.depth}` },
    h("span.twisty", {}, row.isOpen !== undefined && icon("fold")),
    row.call && row.state === "completed" ? h("span.mark.idle", {}, icon("tool")) : mark(row.state),
    h(
      "span.name",
      { title: [...row.trail, row.title].join(" › ") },
      row.trail.length > 0 && h("span.trail", {}, `${row.trail.slice(-2).join(" › ")} › `),
      row.kind === "shell" && h("span.trail", {}, "$ "),
      row.title,
    ),
    operations > 0 && h("span.tally", {}, `${whole(finished)}/${whole(operations)}`),
    h("span.figure.spend", {}, row.cost > 0 && dollars(row.cost)),
    h("span.figure", {}, "running" in spent || "waiting" in spent ? duration(time) : Object.keys(spent).at(-1)),
  );
  const properties = {
    id: `row-${index}`,
    role: "treeitem",
    class: row.isCritical && "critical",
    style: `top: ${index * ROW_PX}px`,
    "data-key": row.id,
    "data-kind": row.kind,
    "data-state": row.state,
    "aria-level": row.depth + 1,
    "aria-expanded": row.isOpen,
    "aria-selected": row.id === app.selected,
    "aria-description": row.isCritical ? "On the critical path" : undefined,
  };
  return h("div.row", properties, label, h("div.track", { "aria-hidden": true }, barsOf(run, row, span)));
}

/**
 * @param {Run} run
 * @param {Row} row
 * @param {Span} span
 */
function barsOf(run, row, span) {
  /** @type {(kind: string, from: number, to: number, title?: string) => HTMLElement | false} */
  const bar = (kind, from, to, title = kind) => {
    const [left, right] = [Math.max(placeIn(span, from), -1), Math.min(placeIn(span, to), 101)];
    const style = `left: ${left.toFixed(3)}%; width: ${(right - left).toFixed(3)}%`;
    return (
      right >= left && h(`i.bar.${kind}`, { style, title: to > from ? `${title}, ${duration(to - from)}` : title })
    );
  };
  const { lane, start, end = run.now } = row;
  if (!lane || isGroup(row)) return [bar(row.call ? "running" : "extent", start, end, row.title)];
  const bars = stretchesOf(lane, run.now).map(({ doing, since, until }) => bar(doing, since, until));
  let drawnTo = -Infinity;
  for (const { name, startedAt, endedAt = run.now, failed } of run.calls.get(lane.id)?.values() ?? []) {
    if (placeIn(span, endedAt) < drawnTo + FINEST && !failed) continue;
    drawnTo = placeIn(span, endedAt);
    bars.push(bar(failed ? "call.bad" : "call", startedAt, endedAt, name));
  }
  return [...bars, row.isCritical && bar("path", start, end, "on the critical path")];
}

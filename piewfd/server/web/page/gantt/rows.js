/** Lists the rows of the Gantt chart that are unfolded and pass the filters, and draws one. The daemon groups them. */

/** @import { Run } from "../data/run.js" */
/** @import { Lane, Segment, ToolSpan } from "../types.d.ts" */
/** @import { Span } from "./axis.js" */
import { h } from "../base/dom.js";
import { dollars, duration, progress, whole } from "../base/formats.mjs";
import { icon, mark } from "../base/icons.js";
import { app } from "../data/state.js";
import { percentIn } from "./axis.js";

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {string} kind A lane's kind, or `call` for an agent's tool call.
 * @property {string} title
 * @property {string} state
 * @property {number} seq
 * @property {number} start
 * @property {number | undefined} end Unset while it is unfinished.
 * @property {number} depth
 * @property {boolean} [isCritical]
 * @property {boolean} [isOpen] Unset if it has nothing to unfold.
 * @property {Lane} [lane]
 * @property {ToolSpan} [call]
 */

let laidOut = { inputs: /** @type {unknown[]} */ ([]), rows: /** @type {Row[]} */ ([]) };

/**
 * Returns the visible rows, given what is folded and filtered. They are cached until one of those inputs changes.
 * @param {Run} run
 */
export function rowsOf(run) {
  const inputs = [run, run.latest.seq, run.latest.stalled?.join(), app.toggled, app.search, app.onlyCritical];
  if (inputs.some((input, index) => input !== laidOut.inputs[index])) laidOut = { inputs, rows: layOut(run) };
  return laidOut.rows;
}

/**
 * @param {Lane} lane
 * @param {number} now
 * @returns {(Segment & {until: number})[]}
 */
function segmentsOf({ stretches, endedAt }, now) {
  return stretches.map((each, index) => ({ ...each, until: stretches[index + 1]?.since ?? endedAt ?? now }));
}

/**
 * Adds up how long a lane was queued, waiting and running.
 * @param {Lane} lane
 * @param {number} now
 */
export function timeSpent(lane, now) {
  /** @type {Partial<Record<Segment["doing"], number>>} */
  const spent = {};
  for (const { doing, since, until } of segmentsOf(lane, now)) spent[doing] = (spent[doing] ?? 0) + until - since;
  return spent;
}

/** @param {Row} row */
export function isGroup({ kind }) {
  return kind === "phase" || kind === "scope";
}

/** @param {Run} run */
function layOut(run) {
  const lanesUnder = Map.groupBy(run.lanes.values(), ({ parent }) => parent);
  const wanted = app.search.toLowerCase();
  /** @type {Row[]} */
  const rows = [];
  /** @type {(lane: Lane) => Row} */
  const laneRow = (lane) => {
    const { id, kind, title, seq, displayState: state, stretches, endedAt: end } = lane;
    const start = stretches[0]?.since ?? 0;
    return { id, kind, title, seq, state, start, end, depth: 0, lane, isCritical: run.critical.has(id) };
  };
  /** @type {(siblings: Row[], depth: number, isWithinMatch: boolean) => void} */
  const add = (siblings, depth, isWithinMatch) => {
    for (const row of siblings.sort((a, b) => a.seq - b.seq)) {
      const matches = isWithinMatch || [...(row.lane?.scope ?? []), row.title].join(" ").toLowerCase().includes(wanted);
      const isKept = matches && (!app.onlyCritical || row.isCritical || row.call);
      const [lanes = [], calls] = [lanesUnder.get(row.id), run.calls.get(row.id)];
      const length = rows.push(Object.assign(row, { depth }));
      if (lanes.length || calls) {
        const startsOpen = lanes.length > 0 || Boolean(run.latest.run.subagent);
        row.isOpen = startsOpen !== app.toggled.has(row.id);
      }
      // A row that a filter rejects stays if a row below it is kept, even if it is folded.
      const callRows = calls && row.isOpen && isKept ? [...calls.values()].map(callRow) : [];
      if (row.isOpen || !isKept) add([...lanes.map(laneRow), ...callRows], depth + 1, matches);
      if (!isKept && rows.length === length) rows.pop();
      else if (!row.isOpen) rows.length = length;
    }
  };
  add(lanesUnder.get(undefined)?.map(laneRow) ?? [], 0, false);
  return rows;
}

/**
 * @param {ToolSpan} call
 * @returns {Row}
 */
function callRow(call) {
  const { seq, name: title, startedAt: start, endedAt: end } = call;
  const state = end === undefined ? "running" : call.failed ? "failed" : "completed";
  return { id: `call ${seq}`, kind: "call", title, seq, start, end, state, depth: 0, call };
}

/**
 * Formats how long a row has run, or returns nothing if it has not started or is halted.
 * @param {Row} row
 * @param {number} now
 */
export function elapsed({ lane, call, end }, now) {
  const start = (lane ?? call)?.startedAt;
  const isHalted = lane?.state === "queued" || lane?.state === "paused";
  return start === undefined || isHalted ? "" : duration((end ?? now) - start);
}

export const ROW_PX = 28;

/** Tool calls that are closer together than this percentage of the width are drawn as one. */
const FINEST = 0.2;

/**
 * Draws one row: its label, its figures and its bars.
 * @param {Run} run
 * @param {Row} row
 * @param {number} index
 * @param {Span} span
 */
export function rowView(run, row, index, span) {
  const { lane } = row;
  const { scope = [], cost = 0 } = lane ?? {};
  const { operations, finished } = progress(lane?.tally);
  const trail = [...scope.slice(-2), row.kind === "shell" ? "$ " : ""].join(" › ");
  const label = h(
    "div.label",
    { style: `--depth: ${row.depth}` },
    h("span.twisty", row.isOpen !== undefined && icon("fold")),
    row.call && row.state === "completed" ? h("span.mark.idle", icon("tool")) : mark(row.state),
    h("span.name", { title: [...scope, row.title].join(" › ") }, trail && h("span.trail", trail), row.title),
    operations > 0 && h("span.tally", `${whole(finished)}/${whole(operations)}`),
    h("span.figure.spend", cost > 0 && dollars(cost)),
    h("span.figure", elapsed(row, run.now) || (["queued", "reused"].includes(row.state) && row.state)),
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
    const [left, right] = [Math.max(percentIn(span, from), -1), Math.min(percentIn(span, to), 101)];
    const style = `left: ${left.toFixed(3)}%; width: ${(right - left).toFixed(3)}%`;
    const tooltip = to > from ? `${title}, ${duration(to - from)}` : title;
    return right >= left && h(`i.bar.${kind}`, { style, title: tooltip });
  };
  const { lane, start, end = run.now } = row;
  if (!lane || isGroup(row)) return [bar(row.call ? "running" : "extent", start, end, row.title)];
  const bars = segmentsOf(lane, run.now).map(({ doing, since, until }) => bar(doing, since, until));
  let drawnTo = -Infinity;
  for (const { name, startedAt, endedAt = run.now, failed } of run.calls.get(lane.id)?.values() ?? []) {
    if (percentIn(span, endedAt) < drawnTo + FINEST && !failed) continue;
    drawnTo = percentIn(span, endedAt);
    bars.push(bar(failed ? "call.bad" : "call", startedAt, endedAt, name));
  }
  return [...bars, row.isCritical && bar("path", start, end, "on the critical path")];
}

/** Groups a run's lanes by phase, scope and parent, and lays that tree out as the rows that can be seen. */

/** @import { Lane, Stretch, ToolSpan } from "../types.d.ts" */
/** @import { Run } from "../data/run.js" */
import { app } from "../data/state.js";
import { groupState } from "../data/vocabulary.js";

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {Lane["kind"] | "call"} kind
 * @property {string} title
 * @property {string} state
 * @property {number} seq
 * @property {number} start
 * @property {number | undefined} end Unless it is still going.
 * @property {Row[]} children
 * @property {string[]} trail The scopes around it that hold nothing else.
 * @property {number} depth
 * @property {number} cost With all below it.
 * @property {number} operations How many there are below it.
 * @property {number} finished
 * @property {boolean} [isCritical]
 * @property {boolean} [isOpen] Unset if it has nothing to unfold.
 * @property {Lane} [lane]
 * @property {ToolSpan} [call]
 */

let laidOut = { inputs: /** @type {unknown[]} */ ([]), rows: /** @type {Row[]} */ ([]) };

/** @param {Run} run */
export function rowsOf(run) {
  const inputs = [run, run.latest.seq, run.latest.stalled?.join(), app.toggled, app.search, app.onlyCritical];
  if (inputs.some((input, index) => input !== laidOut.inputs[index])) {
    laidOut = { inputs, rows: [] };
    for (const row of grouped(run).children) unfold(run, summed(row), 0, false, laidOut.rows);
  }
  return laidOut.rows;
}

/**
 * @param {Lane} lane
 * @param {number} now
 * @returns {(Stretch & {until: number})[]}
 */
export function stretchesOf({ stretches, endedAt }, now) {
  return stretches.map((each, index) => ({ ...each, until: stretches[index + 1]?.since ?? endedAt ?? now }));
}

/**
 * @param {Lane} lane
 * @param {number} now
 */
export function timeSpent(lane, now) {
  /** @type {Partial<Record<Stretch["doing"], number>>} */
  const spent = {};
  for (const { doing, since, until } of stretchesOf(lane, now)) spent[doing] = (spent[doing] ?? 0) + until - since;
  return spent;
}

/**
 * @param {Pick<Row, "id" | "kind" | "title" | "seq" | "start"> & Partial<Row>} given
 * @returns {Row}
 */
function newRow(given) {
  return {
    state: "",
    end: undefined,
    children: [],
    trail: [],
    depth: 0,
    cost: 0,
    operations: 0,
    finished: 0,
    ...given,
  };
}

/** @param {Run} run */
function grouped(run) {
  const root = newRow({ id: "", kind: "scope", title: "", seq: 0, start: 0 });
  /** @type {Map<string, Row>} */
  const rows = new Map();
  for (const lane of run.lanes.values()) {
    const { id, kind, title, seq, parent, endedAt: end } = lane;
    const start = lane.stretches[0]?.since ?? 0;
    /** @type {(outer: Row, id: string, kind: Row["kind"], title: string) => Row} */
    const enter = (outer, id, kind, title) => {
      const row = rows.get(id) ?? newRow({ id, kind, title, seq, start, end: start });
      if (!rows.has(id)) outer.children.push(row);
      rows.set(id, row);
      return row;
    };
    // An operation may name a phase that the script never enters.
    let outer = parent ? enter(root, parent, "phase", parent.replace(/^phase /, "")) : root;
    for (const name of lane.scope ?? []) outer = enter(outer, `${outer.id} / ${name}`, "scope", name);
    const own = {
      lane,
      end,
      state: run.stateOf(lane),
      cost: lane.accounting?.cost ?? 0,
      isCritical: run.critical.has(id),
    };
    Object.assign(enter(outer, id, kind, title), own);
  }
  return root;
}

/**
 * Adds its members up. A scope with only one gives way to it.
 * @param {Row} row
 * @returns {Row}
 */
function summed(row) {
  row.children = row.children.map(summed);
  const [only] = row.children;
  if (row.kind === "scope" && only && row.children.length === 1) {
    if (row.title !== (only.trail[0] ?? only.title)) only.trail.unshift(row.title);
    return only;
  }
  const states = new Set(row.state ? [row.state] : []);
  for (const child of row.children) {
    const isOperation = child.kind !== "scope";
    row.cost += child.cost;
    row.operations += child.operations + Number(isOperation);
    row.finished += child.finished + Number(isOperation && child.end !== undefined);
    if (!isGroup(row)) continue;
    row.end = row.end === undefined || child.end === undefined ? undefined : Math.max(row.end, child.end);
    // A command's exit code is a result for the script to judge.
    states.add(child.kind === "shell" && child.state === "failed" ? (child.lane?.state ?? "") : child.state);
  }
  if (isGroup(row)) row.state = groupState(states);
  return row;
}

/** @param {Row} row */
export function isGroup({ kind }) {
  return kind === "phase" || kind === "scope";
}

/**
 * @param {Run} run
 * @param {Row} row
 * @param {number} depth
 * @param {boolean} isWithinMatch
 * @param {Row[]} rows It is added to these, unless a filter leaves out it and all below it.
 */
function unfold(run, row, depth, isWithinMatch, rows) {
  const wanted = app.search.toLowerCase();
  const matches = isWithinMatch || !wanted || [...row.trail, row.title].join(" ").toLowerCase().includes(wanted);
  const calls = run.calls.get(row.id);
  const place = rows.push(row);
  row.depth = depth;
  if (row.children.length || calls) {
    const isOpenAtFirst = row.children.length > 0 || Boolean(run.latest.run.subagent);
    row.isOpen = isOpenAtFirst !== app.toggled.has(row.id);
  }
  const isKept = matches && (!app.onlyCritical || row.isCritical || row.call);
  if (row.isOpen || !isKept) {
    const ownCalls = calls && row.isOpen && isKept ? [...calls.values()].map(callRow) : [];
    const members = calls ? [...row.children, ...ownCalls].sort((a, b) => a.seq - b.seq) : row.children;
    for (const member of members) unfold(run, member, depth + 1, matches, rows);
  }
  if (!isKept && rows.length === place) rows.pop();
  else if (!row.isOpen) rows.length = place;
}

/** @param {ToolSpan} call */
function callRow(call) {
  const { seq, name: title, startedAt: start, endedAt: end } = call;
  const state = end === undefined ? "running" : call.failed ? "failed" : "completed";
  return newRow({ id: `call ${seq}`, kind: "call", title, seq, start, end, state, call });
}

/** Holds one run's timeline, and merges into it the changes that the daemon sends. */

/** @import { CostPoint, IdlePeriod, Lane, LogLine, Timeline, ToolSpan } from "../types.d.ts" */
import { isInactive, REPORT } from "./source.js";

export class Run {
  /** @type {Map<string, Lane>} By ID. */
  lanes = new Map();
  /** @type {Map<string, Map<number, ToolSpan>>} By lane. */
  calls = new Map();
  /** @type {Map<string, number>} For each lane, the `seq` of the last response that changed it. */
  revisions = new Map();
  /** @type {Map<number, IdlePeriod>} */
  idlePeriods = new Map();
  /** @type {CostPoint[]} */
  costs = [];
  /** @type {LogLine[]} */
  lines = [];
  /** @type {Set<string>} The IDs of the lanes on the critical path. */
  critical = new Set();

  /** @param {Timeline} first */
  constructor(first) {
    this.latest = first;
    this.merge(first);
  }

  /** @param {Timeline} changes What has changed since the last response. */
  merge(changes) {
    this.latest = changes;
    for (const lane of changes.lanes ?? []) {
      this.lanes.set(lane.id, lane);
      this.revisions.set(lane.id, changes.seq);
    }
    for (const span of changes.calls ?? []) {
      this.calls.set(span.lane, (this.calls.get(span.lane) ?? new Map()).set(span.seq, span));
    }
    for (const period of changes.lulls ?? []) this.idlePeriods.set(period.seq, period);
    for (const point of changes.costs ?? []) this.costs.push(point);
    for (const line of changes.lines ?? []) this.lines.push(line);
    if (changes.lanes) this.#findCriticalPath();
  }

  get id() {
    return this.latest.run.runId;
  }

  /** The moment at which its time axis ends. */
  get now() {
    const { run, at } = this.latest;
    if (isInactive(run.state)) return run.updatedAt;
    return REPORT ? at : Math.max(at, Math.min(Date.now(), at + 2000)); // The clock stops without a daemon.
  }

  #findCriticalPath() {
    this.critical.clear();
    const ends = [this.latest.last];
    for (const end of ends) {
      for (let lane = this.lanes.get(end ?? ""); lane; lane = this.lanes.get(lane.follows ?? "")) {
        this.critical.add(lane.id);
        if (lane.lastChild) ends.push(lane.lastChild);
      }
    }
  }
}

/** One run, as the sum of the timeline's answers so far. */

/** @import { CostPoint, Lane, LogLine, Lull, Timeline, ToolSpan } from "../types.d.ts" */
import { REPORT } from "./source.js";
import { isAtRest } from "./vocabulary.js";

export class Run {
  /** @type {Map<string, Lane>} In the order in which they began. */
  lanes = new Map();
  /** @type {Map<string, Map<number, ToolSpan>>} By lane. */
  calls = new Map();
  /** @type {Map<string, number>} For each lane, the `seq` of the last answer that changed it. */
  revisions = new Map();
  /** @type {Map<number, Lull>} */
  lulls = new Map();
  /** @type {CostPoint[]} */
  costs = [];
  /** @type {LogLine[]} */
  lines = [];
  /** @type {Set<string>} */
  critical = new Set();

  /** @param {Timeline} first */
  constructor(first) {
    this.latest = first;
    this.absorb(first);
  }

  /** @param {Timeline} news */
  absorb(news) {
    this.latest = news;
    for (const lane of (news.lanes ?? []).sort((a, b) => a.seq - b.seq)) {
      this.lanes.set(lane.id, lane);
      this.revisions.set(lane.id, news.seq);
    }
    for (const span of news.calls ?? []) {
      this.calls.set(span.lane, (this.calls.get(span.lane) ?? new Map()).set(span.seq, span));
    }
    for (const lull of news.lulls ?? []) this.lulls.set(lull.seq, lull);
    for (const point of news.costs ?? []) this.costs.push(point);
    for (const line of news.lines ?? []) this.lines.push(line);
    if (news.lanes) this.#trace();
  }

  get id() {
    return this.latest.run.runId;
  }

  /** Where its time axis ends. */
  get now() {
    const { run, at } = this.latest;
    if (isAtRest(run.state)) return run.updatedAt;
    return REPORT ? at : Math.max(at, Math.min(Date.now(), at + 2000)); // it stands still while the daemon is away
  }

  /**
   * What a person would call its state.
   * @param {Lane} lane
   */
  stateOf(lane) {
    if (lane.reusedFrom) return "reused";
    if (this.latest.stalled?.includes(lane.id)) return "stalled";
    if (lane.state === "completed" && lane.kind === "shell" && lane.exitCode !== 0) return "failed";
    if (lane.state === "queued" && (lane.kind === "checkpoint" || lane.kind === "ask")) return "awaiting_input";
    return lane.state;
  }

  #trace() {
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

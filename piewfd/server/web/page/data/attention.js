/** Labels what a run waits on, and orders the list of runs. The daemon decides which runs need a person. */

/** @import { RunOverview } from "../types.d.ts" */
import { appearanceOf } from "../base/icons.js";
import { hasEnded } from "./source.js";

export const SECTIONS = ["Needs you", "Running", "Ended"];

/** @type {Record<string, string>} */
const BLOCKER_LABELS = {
  checkpoint: "Needs approval",
  ask: "Needs an answer",
  proposal: "Budget needs approval",
  login: "Needs a login",
  quota: "Out of quota",
  daily_cost_usd: "Daily cost limit reached",
  storage: "Cannot be stored",
  rate_limit: "Rate-limited",
  unreachable: "Provider unreachable",
  hold: "Held in a terminal",
  no_worker: "Waits for a worker",
  worker_waits: "Worker is waiting",
  no_server: "Temporal unreachable",
  no_remote: "Git remote unreachable",
};

/** @param {string} kind The kind of the blocker. */
export function blockerLabel(kind) {
  return BLOCKER_LABELS[kind] ?? "Waiting";
}

/**
 * Returns the label of what a run needs a person for, if anything.
 * @param {RunOverview} overview
 */
export function needLabel({ need, stalled }) {
  if (need === "stalled") return `${stalled} stalled`;
  return need && (BLOCKER_LABELS[need] ?? appearanceOf(need).words);
}

/**
 * Returns the index in `SECTIONS` of the part of the list that a run belongs to.
 * @param {RunOverview} overview
 */
export function sectionOf(overview) {
  return overview.legacy || hasEnded(overview.run.state) ? 2 : overview.need ? 0 : 1;
}

/**
 * @param {RunOverview} a
 * @param {RunOverview} b
 */
export function byAttention(a, b) {
  return sectionOf(a) - sectionOf(b) || b.run.createdAt - a.run.createdAt;
}

/** The words for what holds a run up, and the order of the list. The daemon says which runs need a person. */

/** @import { Glance } from "../types.d.ts" */
import { lookOf } from "../base/icons.js";
import { hasEnded } from "./vocabulary.js";

export const RANKS = ["Needs you", "Running", "Ended"];

/** @type {Record<string, string>} */
const OBSTACLE_WORDS = {
  checkpoint: "Needs approval",
  ask: "Needs an answer",
  proposal: "Budget needs approval",
  login: "Needs a login",
  quota: "Out of quota",
  daily_cost_usd: "At the day's cap",
  storage: "Cannot be stored",
  rate_limit: "Rate-limited",
  unreachable: "Provider unreachable",
  hold: "Held in a terminal",
  no_worker: "Waits for a worker",
  worker_waits: "Its worker waits",
  no_server: "Temporal unreachable",
  no_remote: "Git remote unreachable",
};

/** @param {string} kind An obstacle's. */
export function wordsFor(kind) {
  return OBSTACLE_WORDS[kind] ?? "Waiting";
}

/**
 * Its state, unless that is `running` and nothing in it runs.
 * @param {Glance} glance
 */
export function standingOf({ run, obstacles = [], running, stalled }) {
  if (run.state !== "running") return run.state;
  return stalled ? "stalled" : obstacles.length && !running ? "waiting" : "running";
}

/**
 * What it needs a person for, if anything.
 * @param {Glance} glance
 */
export function needOf({ need, stalled }) {
  if (need === "stalled") return `${stalled} stalled`;
  return need && (OBSTACLE_WORDS[need] ?? lookOf(need).words);
}

/**
 * An index into `RANKS`.
 * @param {Glance} glance
 */
export function rankOf(glance) {
  return glance.legacy || hasEnded(glance.run.state) ? 2 : glance.need ? 0 : 1;
}

/**
 * @param {Glance} a
 * @param {Glance} b
 */
export function byAttention(a, b) {
  return rankOf(a) - rankOf(b) || b.run.createdAt - a.run.createdAt;
}

/** Which runs need a person, and which are held up by something else. */

/** @import { Glance } from "../types.d.ts" */
import { lookOf } from "../base/icons.js";
import { hasEnded } from "./run.js";

export const RANKS = ["Needs you", "Running", "Ended"];

const WAITING_STATES = ["awaiting_input", "budget_exhausted", "interrupted", "paused"];

/** @type {Record<string, string>} */
const NEEDS = {
  checkpoint: "Needs approval",
  ask: "Needs an answer",
  proposal: "Budget needs approval",
  login: "Needs a login",
  quota: "Out of quota",
  daily_cost_usd: "At the day's cap",
  storage: "Cannot be stored",
};

/** @type {Record<string, string>} */
const HOLDUPS = {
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
  return NEEDS[kind] ?? HOLDUPS[kind] ?? "Waiting";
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
 * What it needs, if anything.
 * @param {Glance} glance
 */
export function needOf({ run, obstacles = [], stalled }) {
  const need = obstacles.map((kind) => NEEDS[kind]).find(Boolean);
  if (need || WAITING_STATES.includes(run.state)) return need ?? lookOf(run.state).words;
  return stalled ? `${stalled} stalled` : undefined;
}

/**
 * An index into `RANKS`.
 * @param {Glance} glance
 */
export function rankOf(glance) {
  return glance.legacy || hasEnded(glance.run.state) ? 2 : needOf(glance) ? 0 : 1;
}

/**
 * @param {Glance} a
 * @param {Glance} b
 */
export function byAttention(a, b) {
  return rankOf(a) - rankOf(b) || b.run.createdAt - a.run.createdAt;
}

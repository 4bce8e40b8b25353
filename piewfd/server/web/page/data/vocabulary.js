/** What the daemon means by its states. It writes their tables into the document, so the page keeps no copy. */

import { byId } from "../base/dom.js";

/** @type {{ended: string[], atRest: string[], ofGroups: string[]}} */
const STATES = JSON.parse(byId("states").textContent ?? "");

/** The daemon's order, with the page's own names for an operation's state around it. */
const GROUP_STATES = ["awaiting_input", "stalled", ...STATES.ofGroups, "reused"];

/** @param {string} state Of a run or of an operation. */
export function hasEnded(state) {
  return STATES.ended.includes(state);
}

/** @param {string} state */
export function isAtRest(state) {
  return STATES.atRest.includes(state);
}

/** @param {Set<string>} states Those of a phase's or a scope's members. */
export function groupState(states) {
  return GROUP_STATES.find((state) => states.has(state)) ?? "completed";
}

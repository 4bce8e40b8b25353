/** Icons, each one SVG path on a grid of 16, and the icon, colour and label of each state. */

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";
const ICON_PATHS = {
  logo: "M2 3.5h6M5 8h7M9 12.5h5",
  done: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  failed: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  stopped: `${RING}M5.5 8h5`,
  asking: `${RING}M6.3 6.4a1.75 1.75 0 1 1 2.6 1.5c-.6.3-.9.6-.9 1.1M8 11.2v.1`,
  held: `${RING}M6.5 6v4M9.5 6v4`,
  alert: `${RING}M8 4.9v3.6M8 11v.1`,
  queued: RING,
  working: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  reused: "M2.5 8a5.5 5.5 0 1 0 1.7-4M2.5 2.2v3h3",
  fold: "M6 4l4 4-4 4",
  tool: "M6 3.5L2.5 8 6 12.5M10 3.5L13.5 8 10 12.5",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M4.5 3v10l8-5z",
  stop: "M4 4h8v8H4z",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2 4v8M14 4v8M4.5 8h7M6.5 6l-2 2 2 2M9.5 6l2 2-2 2",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  theme: "M13.6 9.6A5.9 5.9 0 0 1 6.4 2.4a5.9 5.9 0 1 0 7.2 7.2z",
  keys: "M1.5 4h13v8h-13zM4.5 6.8h.1M8 6.8h.1M11.5 6.8h.1M5.5 9.5h5",
};

/** @typedef {keyof typeof ICON_PATHS} IconName */

/** @type {Record<string, [icon: IconName, tone: string, words: string]>} */
const STATE_APPEARANCES = {
  queued: ["queued", "idle", "Queued"],
  running: ["working", "busy", "Running"],
  pausing: ["working", "wait", "Pausing"],
  retrying: ["working", "wait", "Retrying"],
  waiting_for_child: ["working", "wait", "Waits for a child"],
  waiting: ["held", "wait", "Waiting"],
  paused: ["held", "wait", "Paused"],
  awaiting_input: ["asking", "wait", "Needs an answer"],
  budget_exhausted: ["alert", "wait", "Out of budget"],
  interrupted: ["alert", "wait", "Interrupted"],
  needs_person: ["alert", "wait", "Needs you"],
  stalled: ["alert", "wait", "Stalled"],
  looping: ["alert", "wait", "Looping"],
  completed: ["done", "good", "Completed"],
  reused: ["reused", "reuse", "Reused"],
  failed: ["failed", "bad", "Failed"],
  stopped: ["stopped", "idle", "Stopped"],
  cancelled: ["stopped", "idle", "Cancelled"],
};

/** @param {IconName} name */
export function icon(name) {
  return h(`svg.icon.${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: ICON_PATHS[name] }));
}

/** @param {string} state */
export function appearanceOf(state) {
  const [glyph, tone, words] = STATE_APPEARANCES[state] ?? ["queued", "idle", state];
  return { glyph, tone, words };
}

/**
 * Draws a state as an icon.
 * @param {string} state
 */
export function mark(state) {
  const { glyph, tone, words } = appearanceOf(state);
  return h(`span.mark.${tone}`, { role: "img", "aria-label": words, title: words }, icon(glyph));
}

/**
 * Draws a state as an icon with its label.
 * @param {string} state
 */
export function pill(state) {
  const { glyph, tone, words } = appearanceOf(state);
  return h(`span.pill.${tone}`, icon(glyph), words);
}

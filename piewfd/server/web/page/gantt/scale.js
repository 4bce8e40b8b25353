/**
 * The time that is shown, and where a moment lies in it. A long lull is shrunk, or one night's wait for an answer would
 * leave no room for the work. So the axis has positions of its own, which pass as fast as time wherever work is done.
 */

/** @import { Run } from "../data/run.js" */
import { app, update } from "../data/state.js";

const NARROWEST_MS = 20;
const LULL_SHARE = 0.12;
const LULL_MS = 1000;

/** @typedef {{moment: number, position: number}} Knot */

/**
 * @typedef {object} Span
 * @property {number} from
 * @property {number} to These two are positions.
 * @property {Knot[]} knots The run's start, and then both ends of each lull that is shrunk.
 */

/**
 * @param {Run} run
 * @returns {Span}
 */
function wholeSpan(run) {
  const { now } = run;
  const from = run.latest.run.createdAt;
  const lulls = [...run.lulls.values()].map(({ since, until = now }) => ({ since, until, length: until - since }));
  const work = lulls.reduce((rest, { length }) => rest - length, now - from);
  const longest = Math.max(work * LULL_SHARE, LULL_MS) / Math.max(lulls.length / 4, 1);
  const knots = [{ moment: from, position: from }];
  let saved = 0;
  for (const { since, until, length } of lulls.filter(({ length }) => length > longest)) {
    knots.push({ moment: since, position: since - saved });
    saved += length - longest;
    knots.push({ moment: until, position: until - saved });
  }
  return { from, to: from + Math.max(now - saved - from, NARROWEST_MS) * 1.02, knots };
}

/**
 * @param {Knot[]} knots
 * @param {keyof Knot} given
 * @param {number} value
 */
function convert(knots, given, value) {
  const wanted = given === "moment" ? "position" : "moment";
  const index = knots.findLastIndex((knot) => knot[given] <= value);
  const [before, after] = [knots[index], knots[index + 1]];
  if (!before) return value;
  const pace = after ? (after[wanted] - before[wanted]) / (after[given] - before[given]) : 1;
  return before[wanted] + (value - before[given]) * pace;
}

/**
 * @param {Run} run
 * @returns {Span}
 */
export function shownSpan(run) {
  const all = wholeSpan(run);
  const { knots } = all;
  if (!app.zoom) return all;
  return { from: convert(knots, "moment", app.zoom.from), to: convert(knots, "moment", app.zoom.to), knots };
}

/**
 * In percent.
 * @param {Span} span
 * @param {number} moment
 */
export function placeIn({ from, to, knots }, moment) {
  return ((convert(knots, "moment", moment) - from) / (to - from)) * 100;
}

/**
 * Shows another stretch of time. One that is too narrow is widened about its middle.
 * @param {number} start
 * @param {number} length Both in widths of what is shown now.
 */
function reframe(start, length) {
  if (!app.run) return;
  const [all, { from, to, knots }] = [wholeSpan(app.run), shownSpan(app.run)];
  const width = Math.max((to - from) * length, NARROWEST_MS);
  const middle = from + (to - from) * (start + length / 2);
  const left = Math.max(all.from, Math.min(middle - width / 2, all.to - width));
  const zoom = { from: convert(knots, "position", left), to: convert(knots, "position", left + width) };
  update({ zoom: width < all.to - all.from - 1 ? zoom : undefined });
}

/**
 * @param {number} start
 * @param {number} end Both are moments.
 */
export function zoomTo(start, end) {
  if (!app.run) return;
  const span = shownSpan(app.run);
  const [left, right] = [placeIn(span, start) / 100, placeIn(span, end) / 100];
  reframe(left - (right - left) / 20, (right - left) * 1.1);
}

/**
 * @param {number} factor
 * @param {number} [pivot] The share of the width that stays in place.
 */
export function zoomBy(factor, pivot = 0.5) {
  const span = app.run && shownSpan(app.run);
  const length = span ? Math.max(factor, NARROWEST_MS / (span.to - span.from)) : 1;
  reframe((1 - length) * pivot, length);
}

/** @param {number} share Of the width. */
export function panBy(share) {
  if (app.zoom) reframe(share, 1);
}

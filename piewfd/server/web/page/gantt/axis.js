/**
 * The time axis: where a moment lies on it, its ticks, zooming and panning. Long idle periods are compressed, or one
 * night's wait would leave no room for the work. So the axis has its own positions, which keep pace with time only
 * while the run works.
 */

/** @import { Run } from "../data/run.js" */
import { h } from "../base/dom.js";
import { duration } from "../base/formats.mjs";
import { app, update } from "../data/state.js";

const NARROWEST_MS = 20;
const IDLE_SHARE = 0.12;
const IDLE_MS = 1000;

/** @typedef {{moment: number, position: number}} Knot A point at which the axis changes its scale. */

/**
 * @typedef {object} Span
 * @property {number} from
 * @property {number} to This and `from` are positions on the axis, not moments.
 * @property {Knot[]} knots The run's start, and then both ends of each idle period that is compressed.
 */

/**
 * @param {Run} run
 * @returns {Span}
 */
function wholeSpan(run) {
  const { now } = run;
  const from = run.latest.run.createdAt;
  const idle = [...run.idlePeriods.values()].map(({ since, until = now }) => ({ since, until, length: until - since }));
  const work = idle.reduce((rest, { length }) => rest - length, now - from);
  const longest = Math.max(work * IDLE_SHARE, IDLE_MS) / Math.max(idle.length / 4, 1);
  const knots = [{ moment: from, position: from }];
  let saved = 0;
  for (const { since, until, length } of idle.filter(({ length }) => length > longest)) {
    knots.push({ moment: since, position: since - saved });
    saved += length - longest;
    knots.push({ moment: until, position: until - saved });
  }
  return { from, to: from + Math.max(now - saved - from, NARROWEST_MS) * 1.02, knots };
}

/**
 * Converts a moment to its position, or a position to its moment.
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
 * Returns the part of the axis that the zoom shows.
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
 * Returns where a moment lies in the span, in percent.
 * @param {Span} span
 * @param {number} moment
 */
export function percentIn({ from, to, knots }, moment) {
  return ((convert(knots, "moment", moment) - from) / (to - from)) * 100;
}

/**
 * Zooms to another part of the axis. One that is too narrow is widened about its middle.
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
 * @param {number} end Both arguments are timestamps.
 */
export function zoomTo(start, end) {
  if (!app.run) return;
  const span = shownSpan(app.run);
  const [left, right] = [percentIn(span, start) / 100, percentIn(span, end) / 100];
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

/** @param {number} share How far to pan, as a share of the visible width. */
export function panBy(share) {
  if (app.zoom) reframe(share, 1);
}

const TICK_SPACING_PX = 72;
const LABEL_PX = 30;
const LETTER_PX = 7;
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TICK_STEPS = [
  ...[2, 5, 10, 20, 50, 100, 200, 500],
  ...[1000, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ...[1, 2, 6, 12].map((times) => times * HOUR),
];

/**
 * Draws ticks at round times since the run began, and a mark for each compressed idle period.
 * @param {Span} span
 * @param {number} width In pixels.
 */
export function axisMarks(span, width) {
  const { from, to, knots } = span;
  const perPixel = (to - from) / Math.max(width, TICK_SPACING_PX);
  const least = perPixel * TICK_SPACING_PX;
  const step = TICK_STEPS.find((each) => each >= least) ?? DAY * Math.ceil(least / DAY);
  const origin = knots[0]?.moment ?? 0;
  return knots.flatMap(({ moment, position }, index) => {
    const next = knots[index + 1];
    if (index % 2 && next) return idleMark(span, width, moment, next.moment);
    const skipped = moment - position;
    const first = Math.ceil((Math.max(position, from) + skipped - origin) / step) * step;
    const last = Math.min(next?.position ?? to, to) - perPixel * LABEL_PX + skipped - origin;
    const ticks = [];
    for (let time = first; time < last; time += step) {
      ticks.push(h("span.tick", { style: `left: ${percentIn(span, origin + time)}%` }, tickLabel(time)));
    }
    return ticks;
  });
}

/**
 * @param {Span} span
 * @param {number} width
 * @param {number} since
 * @param {number} until
 */
function idleMark(span, width, since, until) {
  const [left, right] = [Math.max(percentIn(span, since), -1), Math.min(percentIn(span, until), 101)];
  const [style, length] = [`left: ${left}%; width: ${right - left}%`, duration(until - since)];
  const fits = ((right - left) / 100) * width >= length.length * LETTER_PX;
  const title = `No work for ${length}. Not to scale.`;
  return right > left ? [h("span.idle-period", { style, title }, fits && length)] : [];
}

/** @param {number} time */
function tickLabel(time) {
  const hours = Math.floor(time / HOUR);
  const minutes = Math.floor((time % HOUR) / MINUTE);
  const seconds = (time % MINUTE) / 1000;
  return [hours && `${hours}h`, minutes && `${minutes}m`, seconds && `${seconds}s`].filter(Boolean).join(" ") || "0";
}

/** The time that is shown, and where a moment lies in it. */

/** @import { Run } from "../data/run.js" */
import { duration } from "../base/format.js";
import { app, update } from "../data/state.js";

const NARROWEST_MS = 20;
const TICK_SPACING_PX = 84;
const TICK_SECONDS = [
  0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600,
  43_200,
];

/** @typedef {{from: number, to: number}} Span */

/**
 * @param {Run} run
 * @returns {Span}
 */
function wholeSpan(run) {
  const from = run.latest.run.createdAt;
  return { from, to: from + Math.max(run.now - from, NARROWEST_MS) * 1.02 };
}

/** @param {Run} run */
export function shownSpan(run) {
  return app.zoom ?? wholeSpan(run);
}

/**
 * In percent.
 * @param {Span} span
 * @param {number} moment
 */
export function placeIn({ from, to }, moment) {
  return ((moment - from) / (to - from)) * 100;
}

/**
 * @param {number} from
 * @param {number} to
 */
export function zoomTo(from, to) {
  if (!app.run) return;
  const all = wholeSpan(app.run);
  const length = Math.max(to - from, NARROWEST_MS);
  const start = Math.max(all.from, Math.min(from, all.to - length));
  update({ zoom: length < all.to - all.from ? { from: start, to: start + length } : undefined });
}

/**
 * @param {number} factor
 * @param {number} [pivot] The share of the width that stays in place.
 */
export function zoomBy(factor, pivot = 0.5) {
  if (!app.run) return;
  const { from, to } = shownSpan(app.run);
  const length = Math.max((to - from) * factor, NARROWEST_MS);
  const start = from + (to - from - length) * pivot;
  zoomTo(start, start + length);
}

/** @param {number} share Of the width. */
export function panBy(share) {
  if (!app.zoom) return;
  const { from, to } = app.zoom;
  zoomTo(from + (to - from) * share, to + (to - from) * share);
}

/**
 * Round times since the run began.
 * @param {Run} run
 * @param {Span} span
 * @param {number} width In pixels.
 */
export function ticksOf(run, span, width) {
  const origin = run.latest.run.createdAt;
  const least = ((span.to - span.from) * TICK_SPACING_PX) / Math.max(width, TICK_SPACING_PX) / 1000;
  const step = 1000 * (TICK_SECONDS.find((each) => each >= least) ?? 86_400 * Math.ceil(least / 86_400));
  const ticks = [];
  for (let time = Math.ceil((span.from - origin) / step) * step; origin + time < span.to; time += step) {
    ticks.push({ place: placeIn(span, origin + time), label: tickLabel(time, step) });
  }
  return ticks;
}

/**
 * @param {number} time
 * @param {number} step
 */
function tickLabel(time, step) {
  if (time < 60_000) return `${time / 1000}s`;
  if (step >= 60_000 && time < 86_400_000) return duration(time).replace(/ 00[sm]$/, "");
  const [hours, minutes] = [Math.floor(time / 3_600_000), Math.floor(time / 60_000) % 60];
  return [hours && `${hours}h`, minutes && `${minutes}m`, time % 60_000 && `${(time % 60_000) / 1000}s`]
    .filter(Boolean)
    .join(" ");
}

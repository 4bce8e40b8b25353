/** The marks on the time axis: round times since the run began, and the lulls that are shrunk. */

/** @import { Span } from "./scale.js" */
import { h } from "../base/dom.js";
import { duration } from "../base/format.js";
import { placeIn } from "./scale.js";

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
    if (index % 2 && next) return lullMark(span, width, moment, next.moment);
    const skipped = moment - position;
    const first = Math.ceil((Math.max(position, from) + skipped - origin) / step) * step;
    const last = Math.min(next?.position ?? to, to) - perPixel * LABEL_PX + skipped - origin;
    const ticks = [];
    for (let time = first; time < last; time += step) {
      ticks.push(h("span.tick", { style: `left: ${placeIn(span, origin + time)}%` }, tickLabel(time)));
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
function lullMark(span, width, since, until) {
  const [left, right] = [Math.max(placeIn(span, since), -1), Math.min(placeIn(span, until), 101)];
  const [style, length] = [`left: ${left}%; width: ${right - left}%`, duration(until - since)];
  const fits = ((right - left) / 100) * width >= length.length * LETTER_PX;
  const title = `No work for ${length}. Not to scale.`;
  return right > left ? [h("span.lull", { style, title }, fits && length)] : [];
}

/** @param {number} time */
function tickLabel(time) {
  const [hours, minutes, seconds] = [
    Math.floor(time / HOUR),
    Math.floor((time % HOUR) / MINUTE),
    (time % MINUTE) / 1000,
  ];
  return [hours && `${hours}h`, minutes && `${minutes}m`, seconds && `${seconds}s`].filter(Boolean).join(" ") || "0";
}

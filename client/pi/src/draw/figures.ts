/** Formats a run's usage and budget for Pi's terminal. */

import type { Tree, Usage } from "../protocol.ts";
import {
  CACHE_NOT_COUNTED,
  cacheUseOf,
  compact,
  count,
  dollars,
  coarseDuration as duration,
  gauge,
  newTokens,
  whole,
} from "./formats.mjs";
import { joined, type Paint } from "./text.ts";

// Pi redraws many times a second, so its durations are in whole seconds.
export { cacheUseOf, count, dollars, duration, whole };

export type Dimension = Exclude<keyof Usage, "cache">;
export type Budget = NonNullable<Tree["budget"]>;

/** The name and the format of each dimension that a budget can limit. */
export const DIMENSIONS: Record<Dimension, { name: string; exact(amount: number): string }> = {
  tokens: { name: "tokens", exact: whole },
  // A cost is shown as a person would type it as a limit: `$0.05` rather than `$0.0500`.
  costUsd: { name: "cost", exact: (cost) => dollars(cost).replace(/(\.\d\d)00$/, "$1") },
  durationMs: { name: "time", exact: duration },
  agentLaunches: { name: "agents", exact: whole },
};

/** Each limit that a budget can have. */
export const LIMITS = (Object.keys(DIMENSIONS) as Dimension[]).flatMap((dimension) =>
  (["soft", "hard"] as const).map((threshold) => ({ dimension, threshold })),
);

export type Limit = (typeof LIMITS)[number];

export function limitText(dimension: Dimension, limit: number | null | undefined): string {
  return typeof limit === "number" ? DIMENSIONS[dimension].exact(limit) : "no limit";
}

/** Formats one row of a table of limits: the limit's name, `values`, and how much has been used. */
export function limitRow({ dimension, threshold }: Limit, values: string, usage: Usage): string {
  const { name, exact } = DIMENSIONS[dimension];
  const used = joined([`${exact(usage[dimension])} used`, cacheNote(dimension, usage)], ", ");
  return `${`${name}, ${threshold}`.padEnd(14)}${values.padEnd(26)}  ${used}`;
}

function cacheNote(dimension: Dimension, usage: Usage): string {
  return dimension === "tokens" && usage.cache ? CACHE_NOT_COUNTED : "";
}

export function budgetText(budget: Budget = {}): string {
  const limits = LIMITS.map(({ dimension, threshold }) => {
    const { name, exact } = DIMENSIONS[dimension];
    const limit = budget[dimension]?.[threshold];
    return limit !== undefined && `${name} ${exact(limit)}${threshold === "soft" ? " (soft)" : ""}`;
  });
  return joined(limits, ", ") || "no limit";
}

/** Summarises usage as tokens, cost, time and the use of the cache. */
export function spent(usage: Usage): string {
  const tokens = newTokens(usage);
  const cost = tokens > 0 ? [`${compact(tokens)} tok`, dollars(usage.costUsd)] : [];
  return joined([...cost, duration(usage.durationMs), cacheRow(usage)]);
}

/** Formats cache reads, cache writes and the hit rate, or nothing if the cache was not used. */
export function cacheRow(usage: Usage): string {
  return usage.cache ? `cache ${cacheUseOf(usage)}` : "";
}

const GAUGE_WIDTH = 12;

/** Draws a gauge for each dimension of the budget that has a limit. */
export function budgetRows(tree: Tree, usage: Usage, paint: Paint): string[] {
  return (Object.keys(DIMENSIONS) as Dimension[]).flatMap((dimension) => {
    const { soft, hard } = tree.budget?.[dimension] ?? {};
    const crossed = Object.keys(tree.crossings ?? {}).filter((kind) => tree.crossings?.[kind]?.includes(dimension));
    const measured = gauge(usage[dimension], { soft, hard }, crossed);
    if (!measured) return [];
    const { limit, percent, crossing, label } = measured;
    const { name, exact } = DIMENSIONS[dimension];
    const filled = Math.min(Math.round((percent / 100) * GAUGE_WIDTH), GAUGE_WIDTH);
    const colour = crossing === "soft" ? "warning" : crossing ? "error" : "accent";
    const bar = paint.fg(colour, "━".repeat(filled)) + paint.fg("dim", "─".repeat(GAUGE_WIDTH - filled));
    const facts = joined([
      `${percent}%`,
      `${exact(usage[dimension])} of ${exact(limit)}${hard === undefined ? " (soft)" : ""}`,
      cacheNote(dimension, usage),
      hard !== undefined && soft !== undefined && !crossing && `soft ${exact(soft)}`,
    ]);
    const text = joined([paint.fg("muted", facts), label ? paint.fg(colour, label) : ""], "  ");
    return `${paint.fg("muted", name.padEnd(6))} ${bar} ${text}`;
  });
}

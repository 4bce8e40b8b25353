/** Numbers, short enough for a column, and budgets. */

import type { Tree, Usage } from "../protocol.ts";
import { joined, type Paint } from "./text.ts";

export type Dimension = keyof Usage;
export type Budget = NonNullable<Tree["budget"]>;

export function whole(amount: number): string {
  return String(amount).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function count(amount: number, noun: string): string {
  return `${whole(amount)} ${noun}${amount === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

export function compact(amount: number): string {
  if (amount < 1000) return String(amount);
  const [scaled, unit] = amount < 999_500 ? [amount / 1e3, "k"] : [amount / 1e6, "M"];
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))}${unit}`;
}

export function dollars(cost: number): string {
  return `$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`;
}

export function duration(milliseconds: number): string {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const rest = (amount: number) => String(amount % 60).padStart(2, "0");
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${rest(minutes)}m`;
  return minutes ? `${minutes}m ${rest(seconds)}s` : `${seconds}s`;
}

export const DIMENSIONS: Record<Dimension, { name: string; exact(amount: number): string }> = {
  tokens: { name: "tokens", exact: whole },
  costUsd: {
    name: "cost",
    exact: (cost) => (Number(cost.toFixed(2)) === cost ? `$${cost.toFixed(2)}` : dollars(cost)),
  },
  durationMs: { name: "time", exact: duration },
  agentLaunches: { name: "agents", exact: whole },
};

/** Each limit that a budget can have. */
export const LIMITS = (Object.keys(DIMENSIONS) as Dimension[]).flatMap((dimension) =>
  (["soft", "hard"] as const).map((threshold) => ({ dimension, threshold })),
);

export function limitText(dimension: Dimension, limit: number | null | undefined): string {
  return typeof limit === "number" ? DIMENSIONS[dimension].exact(limit) : "no limit";
}

export function budgetText(budget: Budget = {}): string {
  const limits = LIMITS.map(({ dimension, threshold }) => {
    const { name, exact } = DIMENSIONS[dimension];
    const limit = budget[dimension]?.[threshold];
    return limit !== undefined && `${name} ${exact(limit)}${threshold === "soft" ? " (soft)" : ""}`;
  });
  return joined(limits, ", ") || "no limit";
}

export function spent({ tokens, costUsd, durationMs }: Usage): string {
  return joined([tokens > 0 && `${compact(tokens)} tok`, tokens > 0 && dollars(costUsd), duration(durationMs)]);
}

const GAUGE = 12;
const CROSSINGS = { overrun: "overrun", exhausted: "used up", soft: "past the soft limit" };

/** A gauge for each dimension that has a limit. */
export function budgetRows(tree: Tree, usage: Usage, paint: Paint): string[] {
  return (Object.keys(DIMENSIONS) as Dimension[]).flatMap((dimension) => {
    const { soft, hard } = tree.budget?.[dimension] ?? {};
    const limit = hard ?? soft;
    if (limit === undefined) return [];
    const { name, exact } = DIMENSIONS[dimension];
    const share = limit ? usage[dimension] / limit : 1;
    const filled = Math.min(Math.round(share * GAUGE), GAUGE);
    const [crossing, words] =
      Object.entries(CROSSINGS).find(([kind]) => tree.crossings?.[kind]?.includes(dimension)) ?? [];
    const colour = crossing === "soft" ? "warning" : crossing ? "error" : "accent";
    const gauge = paint.fg(colour, "━".repeat(filled)) + paint.fg("dim", "─".repeat(GAUGE - filled));
    const facts = joined([
      `${Math.round(share * 100)}%`,
      `${exact(usage[dimension])} of ${exact(limit)}${hard === undefined ? " (soft)" : ""}`,
      hard !== undefined && soft !== undefined && !crossing && `soft ${exact(soft)}`,
    ]);
    return `${paint.fg("muted", name.padEnd(6))} ${gauge} ${joined([paint.fg("muted", facts), words && paint.fg(colour, words)], "  ")}`;
  });
}

/** The packages that start workflows. An agent gets neither their extensions nor the skills that teach them. */

import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const ENGINES = ["piewf", "pi-extensible-workflows"];

export function belongsToAnEngine(path: string): boolean {
  return ENGINES.includes(packageName(path) ?? "");
}

/** The name in the nearest manifest that has one. */
function packageName(path: string): string | undefined {
  try {
    const { name } = JSON.parse(readFileSync(join(path, "package.json"), "utf8"));
    if (name) return name;
  } catch {
    // Most folders have none.
  }
  return dirname(path) === path ? undefined : packageName(dirname(path));
}

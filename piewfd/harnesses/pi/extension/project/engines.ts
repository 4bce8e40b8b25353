/** The packages that start workflows. An agent gets neither their extensions nor the skills that teach them. */

import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const API = "pi-extensible-workflows";
/** The last would open panes of its own, beside the daemon's. */
const ENGINES = ["piewf", API, "@piewf/herdr"];

type Manifest = { name: string; pi?: object; dependencies?: object; peerDependencies?: object };

export function belongsToAnEngine(path: string): boolean {
  return ENGINES.includes(manifestOf(path)?.name ?? "");
}

/** Whether an extension's file names the workflow API, or its Pi package depends on that. It is not run to find out. */
export function extendsWorkflows(path: string): boolean {
  if (path.startsWith("builtin:")) return false;
  const { pi, dependencies, peerDependencies } = manifestOf(path) ?? {};
  if (pi && API in { ...dependencies, ...peerDependencies }) return true;
  return new RegExp(`["']${API}(/registry)?["']`).test(textOf(path));
}

/** The nearest one that has a name. */
function manifestOf(path: string): Manifest | undefined {
  try {
    const manifest = JSON.parse(readFileSync(join(path, "package.json"), "utf8"));
    if (manifest.name) return manifest;
  } catch {
    // Most folders have none.
  }
  return dirname(path) === path ? undefined : manifestOf(dirname(path));
}

function textOf(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return ""; // loading it will tell why
  }
}
